description: CMake, Ninja, ccache and patchelf
packages: [cmake, ninja, ccache, patchelf]
