import json

import pytest

from tests.install.boards import ELSEWHERE, pack
from tests.publish.releases import passed, smoked, to_folder
from tsipkg.bundle.manifest import Compiler, open_bundle
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.smoke.result import CheckResult
from tsipkg.source.tree import SourceRecord


def refused(tmp_path, why, *packaged, **options):
    with pytest.raises(TsipkgError, match=why):
        to_folder(tmp_path / "out", *packaged, **options)
    assert not (tmp_path / "out").exists()


def test_an_archive_changed_after_its_smoke_test(tmp_path):
    archive = passed(tmp_path).archive
    pack(tmp_path, more={"libdemo.so.1": "other"})
    refused(tmp_path, "changed after its smoke test", open_bundle(archive))


def test_only_a_pass_that_ran_a_shipped_program_counts(tmp_path):
    packaged = pack(tmp_path)
    refused(tmp_path, "no smoke result", packaged, waiver="in a hurry")
    refused(tmp_path, "executed no shipped program", smoked(packaged, executed=()))
    failed = smoked(packaged, passed=False, checks=(CheckResult(name="selftest", passed=False),))
    refused(tmp_path, "failed its smoke test on hardware: selftest", failed, waiver="in a hurry")


def test_uncommitted_sources_and_the_fallback_compiler(tmp_path):
    refused(tmp_path, "uncommitted", passed(tmp_path, source=SourceRecord(dirty=True)))
    fallback = Compiler(profile="system", origin="system", fallback=True)
    refused(tmp_path, "--toolchain system", passed(tmp_path, toolchain=fallback))
    chosen = passed(tmp_path, toolchain=Compiler(profile="system", origin="system"))
    assert to_folder(tmp_path / "out", chosen).sent


@pytest.mark.parametrize("where", ["host", "emulated"])
def test_sdk_blobs_need_a_board_or_a_recorded_waiver(tmp_path, where):
    packaged = smoked(pack(tmp_path), where=where)
    refused(tmp_path, "only a board can load", packaged)
    with pytest.raises(UsageError, match="no readable reason"):
        to_folder(tmp_path / "out", packaged, waiver=" ")
    simulated = smoked(pack(tmp_path, arch=ELSEWHERE, blob_kind="simulated"), where=where)
    to_folder(tmp_path / "out", packaged, simulated, waiver='the "lab" is $closed')
    [waiver] = (tmp_path / "out/demo-1").glob("*.waiver.json")
    record = json.loads(waiver.read_text())
    assert (record["sha256"], record["reason"]) == (packaged.sha256, 'the "lab" is $closed')


def test_the_files_must_be_of_one_release(tmp_path):
    one = passed(tmp_path)
    refused(tmp_path, "one version and one commit", one, passed(tmp_path, "2", arch=ELSEWHERE))
    later = passed(tmp_path, arch=ELSEWHERE, source=SourceRecord(commit="f" * 40))
    refused(tmp_path, "one version and one commit", one, later)
    refused(tmp_path, "given twice", one, one)
    one.manifest_file.write_bytes(later.manifest_file.read_bytes())
    refused(tmp_path, "of another build", one)
    one.sbom_file.unlink()
    refused(tmp_path, "cdx.json is missing", one)
