"""The same inputs give the same bytes, and what is reused is never stale."""

import json
import os
import random
import shutil
import tarfile
import time

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tsipkg import files, pipeline
from tsipkg.bundle import binaries, elf
from tsipkg.bundle.inspection import inspect_archive
from tsipkg.bundle.stage import made_files
from tsipkg.recipe.configuration import select
from tsipkg.recipe.project import open_project


def dist_bytes(checkout):
    return {path.name: path.read_bytes() for path in (checkout.root / "dist").iterdir()}


def test_another_place_umask_zone_time_and_cache_give_the_same_bytes(
    checkouts, new_objects, monkeypatch
):
    first = checkouts("one")
    first.compiled("{layout: service, files: [main.c]}")
    packaged = first.package()
    new_objects()
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    time.tzset()
    umask = os.umask(0o077)
    try:
        second = checkouts("a longer name/two")
        second.compiled("{layout: service, files: [main.c]}")
        os.utime(second.root / "main.c", (1, 1))
        second.package()
    finally:
        os.umask(umask)
        monkeypatch.undo()
        time.tzset()
    assert dist_bytes(first) == dist_bytes(second)
    with tarfile.open(packaged.archive) as tar:
        assert {(m.uid, m.gid, m.uname, m.mtime) for m in tar} == {(0, 0, "root", 946684800)}


def test_a_run_says_why_it_packed_or_did_not(checkout):
    archive = checkout.package().archive
    assert "as it is new" in checkout.said
    written = archive.stat().st_ctime_ns
    assert checkout.package().sha256 == files.sha256(archive)
    assert "app-1.0-x86_64.tar.gz is current" in checkout.said
    assert archive.stat().st_ctime_ns == written
    checkout.write("NOTES", "a")
    checkout.recipe("bundle: {files: [vendor/bin/app, NOTES]}")
    checkout.package()
    assert "as NOTES changed" in checkout.said


@pytest.mark.parametrize("name", ["", ".manifest.json", ".cdx.json", None])
def test_an_altered_or_missing_output_is_written_again(checkout, name):
    archive = checkout.package().archive
    whole = dist_bytes(checkout)
    if name is None:
        archive.with_name("SHA256SUMS").unlink()
    else:
        path = archive.with_name(archive.name + name)
        path.write_bytes(path.read_bytes()[::-1])
    checkout.package()
    assert dist_bytes(checkout) == whole


def test_an_edit_repairs_and_reads_only_what_changed(checkout, monkeypatch):
    checkout.compiled()
    checkout.package()
    touched = []
    capture, read_elf = binaries.process.capture, elf.read_elf

    def spy(argv, **options):
        touched.extend(word.name for word in argv if str(word).endswith((".so", "/app")))
        return capture(argv, **options)

    monkeypatch.setattr(binaries.process, "capture", spy)
    monkeypatch.setattr(elf, "read_elf", lambda path: touched.append(path.name) or read_elf(path))
    checkout.write("core.c", "int core(void) { return 41; }")
    checkout.package()
    assert set(touched) == {"libcore.so", "file"} and touched.count("file") == 1


def test_after_random_edits_the_archive_equals_a_clean_one(checkouts, new_objects, cc):
    rng, live = random.Random(8), checkouts("live")
    live.recipe("bundle: {layout: service, files: [vendor/bin/app, data]}")
    for number, size in enumerate([10, 5000, 300_000, 1_100_000]):
        live.write(f"data/{number}", rng.randbytes(size))

    def flip(path):
        status, content = path.stat(), bytearray(path.read_bytes())
        content[rng.randrange(len(content))] ^= 1
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def rebuild(_):
        text = f"int core(void) {{ return {rng.randrange(99)}; }}"
        cc(live.root / "vendor/lib/libcore.so.1.2.3", text, "-Wl,-soname,libcore.so.1")

    edits = [
        flip,
        rebuild,
        lambda path: path.chmod(path.stat().st_mode ^ 0o100),
        lambda path: shutil.copy(path, path.with_name(f"copy{rng.randrange(99)}")),
        lambda path: path.unlink(),
    ]
    results = [live.package().sha256]
    for edit in rng.sample(edits * 2, 10):
        edit(rng.choice(sorted(live.root.glob("data/*"))))
        shutil.copytree(live.root, live.root.parent / f"clean{len(results)}", symlinks=True)
        results.append(live.package().sha256)
    assert len(set(results)) > 8
    for number, expected in list(enumerate(results))[1:]:
        live.root = live.root.parent / f"clean{number}"
        shutil.rmtree(live.root / ".tsipkg")
        shutil.rmtree(live.root / "dist")
        new_objects()
        assert live.package().sha256 == expected


def test_a_damaged_cache_is_noticed(checkout, objects):
    checkout.compiled()
    whole = checkout.package().sha256
    for path in objects.rglob("*"):
        if path.is_file() and path.stat().st_size and path.name != "sums":
            content = bytearray(path.read_bytes())
            content[len(content) // 2] ^= 1
            path.write_bytes(content)
    shutil.rmtree(checkout.root / "dist")
    assert checkout.package().sha256 == whole


def test_checksums_cover_builds_that_ran_side_by_side(checkout):
    checkout.recipe("bundle: {files: [tsipkg.yaml]}\nmodes: {a: {}, b: {}, c: {}}")
    packaged = pipeline.run(select(open_project(start=checkout.root), (), ["all"]), "package")
    written = [path for each in packaged for path in (each.archive, *each.sidecars)]
    assert len(written) == 18
    expected = "".join(f"{files.sha256(path)}  {path.name}\n" for path in sorted(written))
    assert (checkout.root / "dist/SHA256SUMS").read_text() == expected


def test_made_files_are_ours_of_any_version_and_no_others(checkout):
    archive = checkout.package().archive
    checkout.package(version="2.0")
    checkout.write(f"dist/.{archive.name}.123.part", "left by a kill")
    ours = set(archive.parent.iterdir())
    for name in (f"{archive.name}.bak", "app-0.9-x86_64.tar.gz", "web", "web.manifest.json"):
        checkout.write(f"dist/{name}", "{}")
    assert set(made_files(open_project(start=checkout.root))) == ours


def test_the_sbom_is_valid_and_tells_what_is_inside(checkout, cc):
    cc(checkout.root / "hello", "#include <iostream>\nint main() { std::cout << 1; }", driver="g++")
    checkout.write("site/demo-1.2.dist-info/METADATA", "Name: demo\n")
    checkout.recipe("bundle: {files: [hello, site]}")
    packaged = checkout.package()
    text, validator = packaged.sbom_file.read_text(), JsonStrictValidator(SchemaVersion.V1_6)
    assert validator.validate_str(text) is None
    assert validator.validate_str(text.replace('"SHA-256"', '"SHA-257"')) is not None
    sbom = json.loads(text)
    assert sbom["metadata"]["component"]["hashes"][0]["content"] == packaged.sha256
    parts = {part["name"]: part for part in sbom["components"]}
    assert parts["hello"]["hashes"][0]["content"] == packaged.manifest.files["hello"].sha256
    assert parts["demo"]["purl"] == "pkg:pypi/demo@1.2"
    assert parts["libstdcxx"]["purl"].startswith("pkg:conda/libstdcxx@")
    needs = {each["ref"]: each["dependsOn"] for each in sbom["dependencies"]}
    assert parts["libstdcxx"]["bom-ref"] in needs[sbom["metadata"]["component"]["bom-ref"]]


@pytest.mark.full
def test_the_real_ollama_packs_as_a_prebuilt_file_with_its_go_modules(checkout, tool, run):
    prefix = tool("ollama")
    checkout.recipe(f"""
        bundle:
          layout: service
          files: ["{prefix}/bin/ollama", {{from: "{prefix}/lib/ollama", to: lib/}}]
        """)
    packaged = checkout.package()
    assert not inspect_archive(packaged.archive).findings
    go = [tool("go") / "bin/go", "version", "-m", checkout.unpacked(packaged) / "bin/ollama"]
    listed = {tuple(line.split()[1:3]) for line in run(*go).splitlines() if "\tdep\t" in line}
    text = packaged.sbom_file.read_text()
    modules = [c for c in json.loads(text)["components"] if "pkg:golang" in c.get("purl", "")]
    assert {(module["name"], module["version"]) for module in modules} == listed != set()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
