"""`inspect`, on our archives and on those that people make by hand."""

import json
import random
import shutil
import subprocess
import sys
import tarfile

import pytest

from tsipkg.bundle.elf import read_elf, read_symbols
from tsipkg.bundle.inspection import inspect_archive


def packed(folder, name="by-hand.tar.gz"):
    with tarfile.open(folder.parent / name, "w:gz") as tar:
        tar.add(folder, folder.name)
    return folder.parent / name


def inspect(*arguments):
    argv = [sys.executable, "-m", "tsipkg", "inspect", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, check=False)


@pytest.fixture
def tree(vendor, tmp_path):
    return shutil.copytree(vendor, tmp_path / "tree", symlinks=True)


def test_a_sound_tarball_passes_whoever_made_it(tree, checkout):
    done = inspect("--bundle", packed(tree))
    assert (done.returncode, done.stderr) == (0, "")
    assert "libcore.so.1.2.3" in done.stdout and "has no manifest" in done.stdout
    report = inspect_archive(checkout.package().archive)
    assert (report.findings, report.release) == ([], "app 1.0 for posix")


def test_every_fault_of_a_hand_made_tarball_is_listed(tree, cc, tmp_path):
    text = 'const char *where = "/home/ann/llama/ggml.c"; int main(void) { return 0; }'
    cc(tree / "bin/leaky", text, "-Wl,-rpath,/home/ann/build::$ORIGIN/../../up")
    cc(tree / "lib/libarm.so", "int arm;", arch="aarch64")
    shutil.copy(tree / "lib/libarm.so", tree / "kernel.blob")
    (tree / "lib/libcore.so.1.2.3").unlink()
    done = inspect("--bundle", packed(tree), "--json", "--glibc", "2.1")
    found = [(each["rule"], each["path"]) for each in json.loads(done.stdout)["findings"]]
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert sorted(each for each in found if each[0] != "version") == [
        ("build-path", "bin/leaky"),
        ("library", "lib/libmid.so"),
        ("link", "lib/libcore.so"),
        ("link", "lib/libcore.so.1"),
        ("machine", "lib/libarm.so"),
        *[("run-path", "bin/leaky")] * 3,
    ]
    assert ("version", "bin/app") in found


def test_what_the_machine_has_can_be_stated(tree):
    for path in tree.glob("lib/libcore*"):
        path.unlink()
    assert [each.rule for each in inspect_archive(packed(tree)).findings] == ["library"]
    assert not inspect_archive(packed(tree), libraries=["libcore.so.*"]).findings
    findings = inspect_archive(packed(tree, "app-arm64-release.tar.gz")).findings
    assert {each.rule for each in findings} == {"machine"}


@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])
def test_the_verdict_on_inherited_run_paths_is_the_loaders(tree, cc, tags):
    lib = tree / "lib"
    cc(lib / "libmid.so", "int core(void); int mid(void) { return core(); }", f"-L{lib}", "-lcore")
    link = [f"-L{lib}", "-lmid", f"-Wl,-rpath-link,{lib},{tags},-rpath,$ORIGIN/../lib"]
    app = cc(tree / "bin/app", "int mid(void); int main(void) { return mid() - 40; }", *link)
    starts = subprocess.run([app], env={}, capture_output=True, check=False).returncode == 0
    assert starts == (tags == "--disable-new-dtags")
    assert starts == (not inspect_archive(packed(tree)).findings)


def test_an_archive_that_was_changed_after_packaging(checkout):
    root = checkout.unpacked(checkout.package())
    (root / "extra").write_text("new")
    with (root / "app").open("ab") as file:
        file.write(b"x")
    found = [(each.rule, each.path) for each in inspect_archive(packed(root)).findings]
    assert found == [("manifest", "app"), ("manifest", "extra")]


def test_against_shows_files_sizes_dependencies_and_symbols(tree, cc):
    (tree / "NOTES").write_text("old")
    old, lib = packed(tree, "old.tgz"), tree / "lib"
    for name in ("NOTES", "lib/libcore.so.1.2.3", "lib/libcore.so.1"):
        (tree / name).unlink()
    (tree / "NEWS").write_text("12345")
    text = "double cos(double); int core(void) { return 1; } int new_api(int x) { return cos(x); }"
    cc(lib / "libcore.so.1.3.0", text, "-Wl,-soname,libcore.so.1", "-lm")
    (lib / "libcore.so.1").symlink_to("libcore.so.1.3.0")
    changes = {change.path: change for change in inspect_archive(packed(tree), old).changes}
    assert set(changes) == {"NEWS", "NOTES", "lib/libcore.so.1", "lib/libcore.so.1.3.0"}
    assert (changes["NEWS"].kind, changes["NEWS"].new_size) == ("added", 5)
    assert changes["NOTES"].kind == "removed"
    core = changes["lib/libcore.so.1.3.0"]
    assert (core.symbols_added, core.symbols_removed) == (("new_api",), ("old_api",))
    assert "libm.so.6" in core.needed_added
    assert "no longer exports old_api" in inspect("--bundle", packed(tree), "--against", old).stdout


@pytest.mark.parametrize(
    "arguments",
    [(), ("--bundle", "/no/such.tz"), ("--bundle", __file__), ("--bundle", "x", "--glibc", "new")],
)
def test_bad_options_exit_2_with_a_message(arguments):
    done = inspect(*arguments)
    assert done.returncode == 2 and done.stderr.startswith("error: ")


def test_a_file_without_section_headers_reads_the_same(vendor, tmp_path):
    whole = vendor / "bin/app"
    content = bytearray(whole.read_bytes())
    content[0x28:0x30], content[0x3C:0x40] = bytes(8), bytes(4)
    (tmp_path / "bare").write_bytes(content)
    bare, usual = read_elf(tmp_path / "bare"), read_elf(whole)
    assert (bare.needed, bare.needs, bare.run_path) == (usual.needed, usual.needs, usual.run_path)
    assert bare.needed == ("libmid.so", "libc.so.6") and bare.needs


def test_damaged_elf_files_never_raise(vendor, tmp_path):
    whole, rng, damaged = (vendor / "bin/app").read_bytes(), random.Random(5), 0
    for _ in range(60):
        content = bytearray(whole)
        for _ in range(8):
            content[rng.randrange(4, 1600)] = rng.choice([0, 255, rng.randrange(256)])
        (tmp_path / "f").write_bytes(content)
        damaged += bool(read_elf(tmp_path / "f").damage)
        read_symbols(tmp_path / "f")
    assert 0 < damaged < 60
