# The sources, kernels and CMake build that the two reference bundles share.
extends: tsavorite
version: 0.1.0

source:
  upstream: {path: reference/upstream}
  patch: reference/consolidated-patch.patch

blobs:
  kind: simulated
  catalogue: kernels.yaml

steps:
  native:
    kind: cmake
    ship: [txe-selftest, tensorlite-txe]

bundle:
  runtime: true

smoke:
  checks:
    kernels:
      run: txe-selftest
      matches: ^[1-9]\d* kernels passed$
      loads: [libtensorlite-txe.so*]
