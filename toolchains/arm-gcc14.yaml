description: GCC 14 for arm64, with a glibc 2.28 sysroot
packages:
  - gxx_impl_linux-aarch64=14.3
  - sysroot_linux-aarch64=2.28
compiler:
  arch: aarch64
  triple: aarch64-conda-linux-gnu
  site_variable: ARM_GCC_DIR
  accepts: ["14.2", "14.3"]
