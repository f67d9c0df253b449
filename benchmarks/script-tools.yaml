description: What a hand-written release script runs, besides the compiler and CMake
packages: [make, tar, gzip]
