"""A stand-in for the vendor's SDK, with real wheels, libraries and a toolchain file, and a fork."""

import subprocess
import zipfile

from tests.projects import GREETER, ROOT, write_tree
from tsipkg.build.kernels import blob_files

ARM = "aarch64-conda-linux-gnu"
HOST = "x86_64-conda-linux-gnu"

FORK = {name: text for name, text in GREETER.items() if name != "tsipkg.yaml"} | {
    "CMakeLists.txt": GREETER["CMakeLists.txt"]
    + """
        option(GGML_TSAVORITE "The accelerator's backend" OFF)
        if(GGML_TSAVORITE)
          find_package(TSICommon REQUIRED)
          file(GLOB host ${CMAKE_SOURCE_DIR}/ggml-tsi-kernel/${GGML_TSAVORITE_TARGET}/host/*.o)
          target_sources(words PRIVATE backend.c ${host})
          target_link_libraries(words PRIVATE tsi::runtime)
        endif()
    """,
    "backend.c": "int kernel_id(void), runtime_id(void);\n"
    "int backend(void) { return kernel_id() + runtime_id(); }\n",
    "ggml-tsi-kernel/kernels.txt": "\n".join(blob_files(ROOT / "recipes/kernels.yaml")) + "\n",
    **{
        f"ggml-tsi-kernel/{target}-kernel/create-all-kernels.sh": f"""
            #!/bin/sh
            set -e
            echo "{target} $TOOLBOX_DIR" >>"$MLIR_COMPILER_DIR/../runs"
            mkdir -p ../{target}/host
            python -m mlir_external_packages ../kernels.txt ../{target}/blobs
            echo 'int kernel_id(void) {{ return 1; }}' |
              "$TOOLBOX_DIR/cc" -fPIC -c -xc - -o ../{target}/host/kernel.o
        """
        for target in ("posix", "fpga")
    },
}

GENERATOR = """
import pathlib, sys, common, triton_tsiai
for name in pathlib.Path(sys.argv[1]).read_text().split():
    path = pathlib.Path(sys.argv[2], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("made by {version}")
"""


def wheel(folder, name, version, code=""):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", code.format(version=version))
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")


def make_sdk(root, tool, version="0.4.1"):
    sdk = root / f"sdk-r.{version}/x86_64"
    python = sdk / "compiler/python"
    for each in ("1.9.0", "1.10.0"):
        wheel(python, "mlir_external_packages", each, GENERATOR)
    wheel(sdk / "triton", "triton_tsiai", "3.0")
    wheel(python / "wheels", "common", "1.0")
    write_tree(python, {"requirements-common.txt": "-r /python/requirements-base.txt\n"})
    write_tree(python, {"requirements-base.txt": "--no-index\n--find-links wheels\ncommon\n"})
    arm = tool("arm-gcc14") / "bin" / ARM
    for target, gcc in (("posix", tool("gcc13") / f"bin/{HOST}-gcc"), ("fpga", f"{arm}-gcc")):
        toolbox = write_tree(
            sdk / f"toolbox/build/install-{target}",
            {
                "lib/cmake/TSICommon/TSICommonConfig.cmake": """
                    add_library(tsi::runtime SHARED IMPORTED)
                    get_filename_component(lib "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
                    set_property(TARGET tsi::runtime
                      PROPERTY IMPORTED_LOCATION ${lib}/libtsirun.so)
                """
            },
        )
        (toolbox / "cc").symlink_to(gcc)
        for name, function in (("libomp.so", "omp_id"), ("libtsirun.so", "runtime_id")):
            subprocess.run(
                [
                    gcc,
                    "-shared",
                    "-fPIC",
                    "-xc",
                    "-",
                    f"-Wl,-soname,{name}",
                    "-o",
                    toolbox / "lib" / name,
                ],
                input=f"int {function}(void) {{ return 1; }}".encode(),
                check=True,
            )
    toolchain_file = f"""
        set(CMAKE_SYSTEM_NAME Linux)
        set(CMAKE_SYSTEM_PROCESSOR aarch64)
        set(CMAKE_C_COMPILER "{arm}-gcc")
        set(CMAKE_CXX_COMPILER "{arm}-g++")
        set(CMAKE_C_FLAGS "-DEXTRA=42" CACHE STRING "")
    """
    write_tree(toolbox, {"lib/cmake/toolchains/arm.cmake": toolchain_file})
    return sdk
