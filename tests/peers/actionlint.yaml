description: Checks workflows
packages: [actionlint]
