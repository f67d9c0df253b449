"""The Go program, built with bare cgo against the reference library."""

import os
import subprocess

import pytest

pytestmark = pytest.mark.full


@pytest.fixture
def txe_info(stack, tool, tmp_path_factory):
    def build_and_run(define):
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": tmp_path_factory.getbasetemp(),
            "CC": str(stack.compiler).removesuffix("g++") + "gcc",
            "CXX": stack.compiler,
            "CGO_ENABLED": "1",
            "CGO_CPPFLAGS": define,
            "CGO_LDFLAGS": stack.link_flags,
        }
        command = [tool("go") / "bin" / "go", "build", "-buildvcs=false", "-o", stack.bin]
        subprocess.run(command, cwd=stack.source / "go", env=environment, check=True)
        return stack.run("txe-info")

    return build_and_run


def test_it_runs_a_kernel(txe_info):
    done = txe_info("-DGGML_PERF")
    assert done.returncode == 0, done.stderr
    assert "library compiler: 13.3.0\ncgo compiler: 13.3.0\n" in done.stdout
    assert done.stdout.endswith("txe_add: [11 22 33 44]\n")


def test_it_refuses_a_library_of_another_mode(txe_info):
    done = txe_info("-DGGML_PERF_RELEASE")
    assert done.returncode == 1
    assert "32 bytes here and 40 in the library" in done.stderr
