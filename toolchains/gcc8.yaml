description: GCC 8.5 for x86-64, for hosts that still build with it
packages:
  - gxx_impl_linux-64=8.5.0
  # A newer runtime in the prefix would supply std::filesystem, which a real GCC 8 host lacks.
  - libstdcxx-ng=8.5.0
  - libgcc-ng=8.5.0
  - sysroot_linux-64=2.28
compiler:
  arch: x86_64
  triple: x86_64-conda-linux-gnu
  site_variable: HOST_GCC_DIR
  accepts: ["8"]
