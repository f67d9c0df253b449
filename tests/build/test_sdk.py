import os
import shutil

import pytest

from tests.projects import append, checkout, cold_cache, edit, git, tsipkg, unpacked, write_tree
from tests.sdk import FORK, make_sdk
from tsipkg.bundle.manifest import read_manifest
from tsipkg.errors import TsipkgError
from tsipkg.recipe.configuration import select
from tsipkg.recipe.project import open_project
from tsipkg.toolchain.sdk import find_sdk


@pytest.fixture
def sdk(tmp_path, tool):
    return make_sdk(tmp_path / "sdks", tool)


@pytest.fixture
def find(tmp_path, monkeypatch):
    write_tree(tmp_path, {"tsipkg.yaml": "extends: tsavorite\nname: x\nblobs: {kind: sdk}"})
    monkeypatch.chdir(tmp_path)

    def run(target, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            return find_sdk(select(open_project(), [target], version="1")[0])

    return run


def test_overrides_become_absolute_and_keep_to_their_target(sdk, find, tmp_path):
    shutil.copytree(sdk / "toolbox/build/install-fpga", tmp_path / "other", symlinks=True)
    base = {"SDK_ROOT": "sdks", "SDK_VERSION": "0.4.1"}
    assert find("fpga", **base).folders["toolbox"] == f"{sdk}/toolbox/build/install-fpga"
    assert find("fpga", MLIR_SDK_VERSION=sdk).folders["sdk_compiler"] == f"{sdk}/compiler"
    for variable, own, other in [
        ("TOOLBOX_DIR", "fpga", "posix"),
        ("TOOLBOX_FPGA", "fpga", "posix"),
        ("TOOLBOX_POSIX", "posix", "fpga"),
    ]:
        given = base | {variable: "other"}
        assert find(own, **given).folders["toolbox"] == str(tmp_path / "other")
        assert find(other, **given).folders["toolbox"].endswith(f"install-{other}")
    assert find("fpga", MLIR_COMPILER_DIR=sdk / "compiler", TOOLBOX_FPGA="other").version is None


def test_a_missing_part_is_named_with_its_remedy(sdk, find):
    with pytest.raises(TsipkgError, match="SDK_VERSION is not set"):
        find("posix")
    with pytest.raises(TsipkgError, match=r"sdk-r\.9/x86_64/compiler, does not exist"):
        find("posix", SDK_ROOT="sdks", SDK_VERSION="9")
    with pytest.raises(
        TsipkgError, match=r"(?s)has no lib/cmake/toolchains/arm.cmake.*TOOLBOX_FPGA"
    ):
        find("fpga", MLIR_SDK_VERSION=sdk, TOOLBOX_FPGA=sdk / "toolbox/build/install-posix")


def test_init_turns_the_backend_on_and_package_runs_the_generator(sdk, tmp_path):
    fork = checkout(tmp_path / "fork", FORK)
    env = {"SDK_ROOT": sdk.parents[1], "SDK_VERSION": "0.4.1"} | cold_cache(tmp_path / "cache")
    tsipkg(fork, "init", env=env)
    assert "extends: tsavorite" in (fork / "tsipkg.yaml").read_text()
    git(fork, "add", "-A")
    git(fork, "commit", "-qm", "Adopt tsipkg")
    tsipkg(fork, "package", "--version=1", env=env)

    def runs():
        return sorted((sdk / "runs").read_text().splitlines())

    assert runs() == [f"{t} {sdk}/toolbox/build/install-{t}" for t in ("fpga", "posix")]
    archive = next(p for p in (fork / "dist").glob("*z") if "debug" not in p.name and is_arm(p))
    manifest, root = read_manifest(archive), unpacked(archive, tmp_path / "unpacked")
    assert (manifest.blob_kind, manifest.toolchain.origin) == ("sdk", "site")
    assert not manifest.source.dirty
    assert (root / "blobs/txe_add.blob").read_text() == "made by 1.10.0"
    library = (root / "libwords.so.1").read_bytes()
    assert b"kernel_id" in library and b"libtsirun.so" in library
    assert not list(root.rglob("libtsirun.so"))
    commands = next(fork.glob(".tsipkg/build/*/fpga/steps/*/compile_commands.json")).read_text()
    assert "-DEXTRA=42" in commands and "-DGGML_TARGET_FPGA=1" in commands
    assert "install-posix" not in commands

    append(fork / "main.c", "/* no kernel */\n")
    tsipkg(fork, "build", "--target=posix", "--mode=debug", env=env)
    assert len(runs()) == 2
    edit(fork / "ggml-tsi-kernel/kernels.txt", "txe_sin.blob\n", "")
    said = tsipkg(fork, "blobs", "--target=posix", env=env, status=1)
    assert "did not make txe_sin.blob" in said
    assert "install the SDK" not in said


def is_arm(archive):
    return read_manifest(archive).arch == "aarch64"


def test_without_the_sdk_init_leaves_the_backend_off(tmp_path):
    assert "SDK_VERSION" not in os.environ
    fork = checkout(tmp_path, FORK)
    edit(fork / "CMakeLists.txt", 'backend" OFF', 'backend" ON')
    tsipkg(fork, "init")
    assert open_project(start=fork).recipe.options["GGML_TSAVORITE"] == "OFF"
