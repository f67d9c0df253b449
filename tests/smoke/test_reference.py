"""The shipped recipes from end to end, with the tsirt that their bundles carry."""

import re
import subprocess
import sys

import pytest

from tests.projects import edit, tsipkg, unpacked, write_tree
from tsipkg.bundle import wheels
from tsipkg.bundle.manifest import open_bundle
from tsipkg.recipe.configuration import select
from tsipkg.recipe.project import open_project
from tsipkg.shipped_data import RECIPES
from tsipkg.smoke import machine
from tsipkg.smoke.model import find_model
from tsipkg.smoke.result import read_result
from tsipkg.smoke.stage import prefetch, smoke

pytestmark = pytest.mark.full
ARCHIVES = {"host": "dist/tsi-ggml-0.1.0-posix.tz", "emulated": "dist/tsi-ggml-0.1.0.tz"}


@pytest.fixture(scope="module")
def released(tool, tmp_path_factory):
    tool("arm-gcc14")
    folder = tmp_path_factory.mktemp("release")
    tsipkg(folder, "release", "--recipe", "reference")
    return folder


def details(archive):
    return {check.name: check.detail for check in read_result(archive).checks}


@pytest.mark.parametrize("where", ARCHIVES)
def test_both_targets_pass_on_both_devices(released, where):
    result = read_result(released / ARCHIVES[where])
    assert (result.passed, result.where, result.executed) == (True, where, ("txe-selftest",))
    shown = details(released / ARCHIVES[where])
    assert shown["kernels"] == "33 kernels passed"
    assert "logits within" in shown["tsirt on the CPU"]
    assert "logits within" in shown["tsirt on tSavorite"]


def test_a_board_gets_the_bundle_of_its_processor(released, sshd, tmp_path):
    (sshd.bin / "python3").symlink_to(machine.python_for("x86_64").resolve())
    said = tsipkg(tmp_path, "smoke", "--recipe", "reference", "--host", sshd.host)
    assert read_result(tmp_path / ARCHIVES["host"]).where == "hardware"
    assert "fpga" not in said


def test_the_launcher_works_through_a_link_and_names_a_wrong_python(released, tmp_path):
    unpacked(released / ARCHIVES["host"], tmp_path / "a $b")
    (tmp_path / "link").symlink_to(tmp_path / "a $b/tsi-ggml/tsirt")

    def launch(python):
        env = {"PATH": "/usr/bin:/bin", "TSIRT_PYTHON": str(python)}
        argv = [tmp_path / "link", "run", "--list-devices"]
        return subprocess.run(argv, env=env, capture_output=True, text=True)

    assert "Tsavorite" in launch(machine.python_for("x86_64")).stdout
    # The real start-up file, under an interpreter that says it is 3.9.
    older = f"""#!{sys.executable}
import runpy, sys
sys.version_info = (3, 9, 0)
runpy.run_path(sys.argv[3])
"""
    refused = launch(write_tree(tmp_path, {"older": older}) / "older")
    assert refused.returncode == 1 and f"needs Python {wheels.PYTHON}" in refused.stderr


@pytest.mark.parametrize("target", ["posix", "fpga"])
def test_a_wrong_program_in_a_blob_fails_naming_the_kernel(released, tmp_path, target):
    recipe = "extends: reference\nblobs: {catalogue: kernels.yaml}\n"
    catalogue = (RECIPES / "kernels.yaml").read_text()
    write_tree(tmp_path, {"tsipkg.yaml": recipe, "kernels.yaml": catalogue})
    edit(
        tmp_path / "kernels.yaml",
        "MUL, f16: true, program: a b mul",
        "MUL, f16: true, program: a b add",
    )
    said = tsipkg(tmp_path, "release", "--target", target, status=1)
    assert "failed kernels: txe_mult txe_mult_16" in said
    (archive,) = tmp_path.glob("dist/*.tz")
    passed = {check.name: check.passed for check in read_result(archive).checks}
    assert passed == {"kernels": False, "tsirt on tSavorite": False, "tsirt on the CPU": True}


def test_the_service_generates(released, tmp_path):
    tsipkg(tmp_path, "release", "--recipe", "reference-service")
    expected = f"{find_model(None).reference(120).text!r}, as the reference"
    for machine_name in ("x86_64", "arm64"):
        archive = tmp_path / f"dist/reference-service-{machine_name}-release.tar.gz"
        assert details(archive)["the service"] == expected
        assert set(read_result(archive).executed) == {"bin/txe-info", "bin/txe-selftest"}


def test_a_real_model_continues_as_llama_cpp_does(released, tmp_path):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tsipkg(tmp_path, "release", "--recipe", "reference", "--model", model)
    for archive in ARCHIVES.values():
        shown = details(tmp_path / archive)
        for device in ("the CPU", "tSavorite"):
            assert shown[f"tsirt on {device}"].startswith('" Luna. She\'s", as the reference')


def test_wheels_work_offline_and_a_damaged_copy_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("TSIPKG_CACHE_DIR", str(tmp_path))
    module = wheels.unpacked_wheels("aarch64") / "numpy/version.py"
    whole = module.read_bytes()
    module.write_bytes(whole[:10])
    assert (wheels.unpacked_wheels("aarch64") / "numpy/version.py").read_bytes() == whole
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert list(wheels.unpacked_wheels("aarch64").glob("numpy/_core/*aarch64*.so"))
    with pytest.raises(
        wheels.TsipkgError, match="pip could not fetch tsirt's libraries for x86_64"
    ):
        wheels.unpacked_wheels("x86_64")


def test_a_host_with_another_python_uses_the_locked_one(released, monkeypatch):
    monkeypatch.setattr(machine, "is_own_python", lambda: False)
    assert "target-python" in str(machine.python_for("x86_64"))
    assert smoke(open_bundle(released / ARCHIVES["host"]), again=True).passed


def test_after_prefetching_nothing_more_is_downloaded(released, tmp_path, monkeypatch):
    monkeypatch.setenv("TSIPKG_CACHE_DIR", str(tmp_path / "cache"))
    prefetch(*select(open_project("reference", tmp_path), ["fpga"]))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("TSIPKG_CONDA_MIRROR", (tmp_path / "no-mirror").as_uri())
    assert wheels.unpacked_wheels("aarch64").is_dir()
    assert smoke(open_bundle(released / ARCHIVES["emulated"]), again=True).passed


def test_a_refreshed_wheel_lock_pins_the_same_names_for_both_targets(tmp_path, monkeypatch):
    names = re.findall(r"(?m)^(\S+)==", wheels.LOCK.read_text())
    monkeypatch.setattr(wheels, "LOCK", tmp_path / "lock.txt")
    assert wheels.write_wheel_lock()
    text = wheels.LOCK.read_text()
    assert re.findall(r"(?m)^(\S+)==", text) == names
    assert re.search(r"(?m)^numpy==\S+( \\\n +--hash=sha256:\w{64}){2}$", text)


@pytest.mark.full
def test_a_download_draws_no_bar_in_a_log(tmp_path):
    convert = ["convert", "HuggingFaceTB/SmolLM2-135M-Instruct", "-o", tmp_path / "model.gguf"]
    done = subprocess.run([sys.executable, "-m", "tsirt", *convert], capture_output=True)
    assert done.returncode == 0 and b"\r" not in done.stderr, done.stderr
