description: Runs arm64 programs on an x86-64 host
packages: [qemu-execve-aarch64]
