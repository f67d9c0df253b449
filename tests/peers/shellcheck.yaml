description: Checks the generated shell scripts
packages: [shellcheck]
