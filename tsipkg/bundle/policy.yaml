# What the audit holds a bundle to. A recipe's target adds its own glibc floor and system list.

# The dynamic loader of each processor family.
loaders:
  x86_64: /lib64/ld-linux-x86-64.so.2
  aarch64: /lib/ld-linux-aarch64.so.1

# The parts of glibc. They work only with the machine's own loader, so they are never brought
# along; and they are the system list of an archive that states none.
glibc_libraries:
  - ld-linux-*.so.*
  - libanl.so.1
  - libc.so.6
  - libdl.so.2
  - libm.so.6
  - libmvec.so.1
  - libpthread.so.0
  - libresolv.so.2
  - librt.so.1
  - libutil.so.1

# Version names that carry no number, with the glibc that brought them.
glibc_aliases:
  GLIBC_ABI_DT_RELR: GLIBC_2.36
  GLIBC_ABI_DT_X86_64_PLT: GLIBC_2.43
  GLIBC_ABI_GNU2_TLS: GLIBC_2.43

# The C++ runtime of the oldest common distribution with each glibc. It is assumed only where a
# recipe leaves libstdc++ to the system and states no `symbol_versions`.
cxx_runtimes:
  2.17: {GLIBCXX: 3.4.19, CXXABI: 1.3.7}   # RHEL 7, GCC 4.8
  2.27: {GLIBCXX: 3.4.24, CXXABI: 1.3.11}  # Ubuntu 18.04, GCC 7
  2.28: {GLIBCXX: 3.4.25, CXXABI: 1.3.11}  # RHEL 8 and Debian 10, GCC 8
  2.31: {GLIBCXX: 3.4.28, CXXABI: 1.3.12}  # Debian 11, GCC 10
  2.34: {GLIBCXX: 3.4.29, CXXABI: 1.3.13}  # RHEL 9, GCC 11
  2.35: {GLIBCXX: 3.4.30, CXXABI: 1.3.13}  # Ubuntu 22.04 and Debian 12, GCC 12
  2.39: {GLIBCXX: 3.4.33, CXXABI: 1.3.15}  # Ubuntu 24.04, GCC 14

# Code for an accelerator may be ELF, but no loader of the host sees it.
device_code: ["*.blob", "*.co", "*.cubin", "*.hsaco"]

# Files of Python wheels, and what the manylinux standard lets them ask of a machine with Python.
wheel_files: ["*.cpython-*.so", "*.abi3.so", "*.libs/*"]
wheel_libraries: [libgcc_s.so.1, libstdc++.so.6, libz.so.1]

# In an archive whose build folders are unknown: a source file under a person's or a job's folder.
foreign_build_path: '/(?:home|Users|root|builds?|proj|work|workspace|tmp)/[\w./+@-]{1,300}\.(?:cpp|cc|cu|c|hpp|h|go|rs)\0'

remedies:
  machine: Ship the file that was built for this target; `targets` limits an entry of `bundle.files`.
  damaged: Build or copy the file again.
  loader: Link it without a `--dynamic-linker` of the build machine.
  library: >-
    Add the library to `bundle.files`, or to the target's `system_libraries` if the machine has it.
  version: >-
    Build with the target's locked toolchain, or raise the target's `glibc` (for other libraries,
    `bundle.symbol_versions`) if the machine has that version. If the library is bundled, name a
    newer one in `bundle.files`.
  link: Ship what the link points to, and make the link relative.
  run-path: Link it with run paths that start with $ORIGIN and stay in the bundle.
  build-path: >-
    Keep the folder out of defines and generated files; ${source_prefix} stands for the source.
    If the text is no path, name the file in `bundle.may_hold_paths`.
  member: Pack it again from a folder of plain files and relative links.
  manifest: The archive was changed after packaging. Package or download it again.
