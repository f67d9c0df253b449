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
    # Counts go to ./coverage on the board, and not to the builder's folder.
    flags: [-fprofile-dir=coverage, "-fprofile-prefix-path=${build}"]

sdk:
  version_variable: SDK_VERSION
  folders:
    sdk_root:
      variables: [SDK_ROOT]
      default: /proj/rel/sw/tsi-sw/staging/sdk
    sdk:
      variables: [MLIR_SDK_VERSION]
      default: ${sdk_root}/sdk-r.${sdk_version}/${host_arch}
    sdk_compiler:
      variables: [MLIR_COMPILER_DIR]
      default: ${sdk}/compiler
      holds: [.]
    toolbox:
      default: ${sdk}/toolbox/build/install-${target}
      holds: [lib/cmake/TSICommon, lib/libomp.so]
      targets:
        posix: {variables: [TOOLBOX_POSIX]}
        fpga:
          variables: [TOOLBOX_FPGA, TOOLBOX_DIR]
          holds: [lib/cmake/toolchains/arm.cmake]
  toolchain_files:
    fpga: ${toolbox}/lib/cmake/toolchains/arm.cmake
  libraries: ["${toolbox}/lib", "${sdk_compiler}/lib", "${sdk}/${target}/runtime/lib"]
  options:
    MLIR_COMPILER_DIR: ${sdk_compiler}
    TOOLBOX_DIR: ${toolbox}
    CMAKE_PREFIX_PATH: ${toolbox}
  environment:
    MLIR_SDK_VERSION: ${sdk}
    MLIR_COMPILER_DIR: ${sdk_compiler}
    COMPILER_INSTALL_DIR: ${sdk_compiler}
    TOOLBOX_DIR: ${toolbox}
    TSICommon_DIR: ${toolbox}/lib/cmake/TSICommon
    FAU_LOOKUP_TABLE_PATH: ${sdk}/ffm/txe-ffm-cpp/third-party/FAU/include/
  generator:
    folder: ggml-tsi-kernel
    run_in: ${target}-kernel
    run: ./create-all-kernels.sh
    requirements: ["${sdk_compiler}/python/requirements-common.txt"]
    wheels:
      - ${sdk_compiler}/python/mlir_external_packages-*.whl
      - ${sdk}/triton/triton_tsiai-*.whl
    environment:
      LD_LIBRARY_PATH: &model ${sdk}/ffm/txe-ffm-wrapper/lib:${sdk}/ffm/txe-ffm-cpp/lib
      LIBRARY_PATH: *model
    blobs: ${target}/blobs
    objects: ${target}/host
    scratch: ["${target}-kernel/build-${target}"]

bundle:
  names:
    flat:
      posix: ${name}-${version}-posix${flavour}.tz
      fpga: ${name}-${version}${flavour}.tz
  settings: [tsavorite-model-deployment.yaml]
  setup_script: ggml.sh
  device_folder: tsi-ggml
  blob_lookup: ${source_prefix}/ggml-tsi-kernel/${target}-kernel/build-${target}/${kernel}/blobs

smoke:
  devices: [tSavorite]
