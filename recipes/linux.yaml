# The two kinds of machine that releases go to. It has no sources or steps: extend it.
targets:
  posix:
    arch: x86_64
    toolchain: gcc13
    cpu: x86-64-v3
    emulated_cpu: Haswell
    glibc: 2.28
    system_libraries: &glibc
      - ld-linux-*.so.*
      - libc.so.6
      - libdl.so.2
      - libm.so.6
      - libmvec.so.1
      - libpthread.so.0
      - libresolv.so.2
      - librt.so.1
      - libutil.so.1
  fpga:
    arch: aarch64
    toolchain: arm-gcc14
    cpu: armv8-a
    emulated_cpu: cortex-a53
    glibc: 2.28
    system_libraries: *glibc
