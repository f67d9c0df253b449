description: The Python that runs a bundle's tsirt in smoke tests, where the host's own cannot
packages: [python=3.11]
platforms: [linux-64, linux-aarch64]
