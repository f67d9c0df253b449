# The conventions of every Tsavorite fork. It has no sources or steps: extend it.
extends: linux

defines: {GGML_TSAVORITE: 1, TRITON_ADD: 0, TRITON_MAT_MUL: 0, TRITON_DEBUG: 0}
options:
  GGML_TSAVORITE: "ON"
  GGML_TSAVORITE_TARGET: ${target}

targets:
  posix:
    defines: {GGML_TARGET_POSIX: 1}
  fpga:
    defines: {GGML_TARGET_FPGA: 1}

# A mode picks defines, not the optimisation level.
modes:
  release:
    defines: {GGML_PERF_RELEASE: 1}
  debug:
    targets:
      posix: {defines: {GGML_PERF_DETAIL: 1}}
      fpga: {defines: {GGML_PERF: 1}}
  debug-tmu:
    defines: {GGML_PERF_DETAIL: 1, TMU_DEBUG: 1}
  debug-tmu-detail:
    defines: {GGML_PERF_DETAIL: 1, TMU_DEBUG: 1, TMU_DEBUG_VALIDATE: 1}

variants:
  both:
    defines: {TMU_SUPPORTED: 1, TVU_SUPPORTED: 1}
  tmu-only:
    defines: {TMU_SUPPORTED: 1}
  tmu-disable:
    defines: {TVU_SUPPORTED: 1}

switches:
  triton-add:
    defines: {TRITON_ADD: 1}
  triton-mat-mul:
    defines: {TRITON_MAT_MUL: 1}
  triton-debug:
    defines: {TRITON_DEBUG: 1}
  coverage:
    options: {ENABLE_COVERAGE: "ON"}

bundle:
  names:
    flat:
      posix: ${name}-${version}-posix${flavour}.tz
      fpga: ${name}-${version}${flavour}.tz
  settings: [tsavorite-model-deployment.yaml]
  setup_script: ggml.sh
  device_folder: tsi-ggml
  blob_lookup: ${source_prefix}/ggml-tsi-kernel/${target}-kernel/build-${target}/${kernel}/blobs
