description: GCC 13.3 for x86-64, with a glibc 2.28 sysroot
packages:
  - gxx_impl_linux-64=13.3.0
  # The runtime that ships is the compiler's own, not the newest.
  - libstdcxx=13.3.0
  - libgcc=13.3.0
  - sysroot_linux-64=2.28
compiler:
  arch: x86_64
  triple: x86_64-conda-linux-gnu
  site_variable: HOST_GCC_DIR
  accepts: [13.3.0]
