import os
import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tsipkg.build.kernels import write_blobs

RECIPES = Path(__file__).resolve().parents[2] / "recipes"
TEXT = {"text": True, "errors": "replace"}


@dataclass(frozen=True)
class Stack:
    source: Path
    compiler: Path
    bin: Path
    catalogue: Path = RECIPES / "kernels.yaml"

    @property
    def blobs(self):
        return self.bin.parent / "blobs"

    @property
    def link_flags(self):
        return f"-L{self.bin} -Wl,-rpath,{self.bin} {runtime_flag(self.compiler)}"

    def run(self, program):
        return subprocess.run([self.bin / program], capture_output=True, timeout=60, **TEXT)


def runtime_flag(compiler):
    """Lets the linker and the loader find the compiler's own libgomp and libstdc++."""
    libgomp = subprocess.check_output([compiler, "-print-file-name=libgomp.so"], text=True)
    folder = Path(libgomp.strip()).resolve().parent
    return f"-Wl,-rpath,{folder},-rpath-link,{folder}"


@pytest.fixture(scope="session")
def build_stack(tool, tmp_path_factory):
    """Patches a copy of the reference sources and builds it with bare CMake."""

    def build(toolchain, flags, libraries=""):
        root = tmp_path_factory.mktemp("reference")
        source = shutil.copytree(RECIPES / "reference" / "upstream", root / "source")
        tools = tool("build-tools") / "bin"
        compiler = tool(toolchain) / "bin" / f"{platform.machine()}-conda-linux-gnu-g++"
        configure = {
            "CMAKE_MAKE_PROGRAM": tools / "ninja",
            "CMAKE_CXX_COMPILER": compiler,
            "CMAKE_CXX_FLAGS": f"-Werror {flags}",
            "CMAKE_CXX_STANDARD_LIBRARIES": f"{libraries} {runtime_flag(compiler)}",
            "GGML_TSAVORITE": "ON",
            "GGML_TSAVORITE_TARGET": "posix",
        }
        for command in (
            ["git", "init", "-q"],
            ["git", "apply", RECIPES / "reference" / "consolidated-patch.patch"],
            [
                tools / "cmake",
                "-GNinja",
                f"-B{root}",
                *(f"-D{k}={v}" for k, v in configure.items()),
            ],
            [tools / "ninja", "-C", root],
        ):
            environment = {"PATH": os.environ["PATH"]}
            done = subprocess.run(command, cwd=source, env=environment, capture_output=True, **TEXT)
            if done.returncode:
                raise RuntimeError(done.stdout + done.stderr)
        stack = Stack(source, compiler, root / "bin")
        write_blobs(stack.catalogue, "posix", stack.blobs)
        return stack

    return build


@pytest.fixture(scope="session")
def built(build_stack):
    # The assertions turn a stray index in the blob reader or the interpreter into an abort.
    return build_stack("gcc13", "-DGGML_PERF -DTRITON_ADD=0 -D_GLIBCXX_ASSERTIONS")


@pytest.fixture
def stack(built, tmp_path):
    """A copy of the built stack, for a test to damage."""
    shutil.copytree(built.blobs, tmp_path / "blobs")
    programs = shutil.copytree(built.bin, tmp_path / "bin", symlinks=True)
    return Stack(built.source, built.compiler, programs)
