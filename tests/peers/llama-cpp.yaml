description: The oracle for tsirt
packages: ["llama.cpp * cpu*"]
