description: The peer that archives are measured against
packages: [pigz]
