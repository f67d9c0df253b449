"""The archive writer against other readers, and the reader against archives it should refuse."""

import gzip
import hashlib
import io
import random
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsipkg.bundle import archive
from tsipkg.bundle.manifest import MANIFEST_FILE, read_manifest
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.tarball import unpack
from tsipkg.tarball.contents import Entry, folders_of, follow


def entries_of(contents):
    return {name: Entry(hashlib.sha256(c).hexdigest(), len(c)) for name, c in contents.items()}


def write(path, contents, **options):
    return archive.write_archive(path, "top", entries_of(contents), contents.__getitem__, **options)


def tar_of(path, *members, mode="w:gz"):
    """Each member is a name and its bytes, or a name, a type and a link."""
    with tarfile.open(path, mode) as tar:
        for name, *rest in members:
            info, content = tarfile.TarInfo(name), rest[0] if len(rest) == 1 else b""
            info.size = len(content)
            if len(rest) == 2:
                info.type, info.linkname = rest
            tar.addfile(info, io.BytesIO(content))
    return path


NAMES = st.lists(st.sampled_from(["a", "b c", "é", "x" * 120]), min_size=1, max_size=3)
SIZES = st.sampled_from([0, 1, 511, 512, 513, archive.LARGE_FILE, archive.BLOCK - 512])


@given(st.dictionaries(NAMES.map("/".join), SIZES, max_size=6))
def test_any_table_comes_back_through_both_readers(sizes):
    contents = {n: (b"ab" * size)[:size] for n, size in sizes.items() if n not in folders_of(sizes)}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "a.tz")
        assert write(path, contents) == hashlib.sha256(path.read_bytes()).hexdigest()
        with tarfile.open(fileobj=io.BytesIO(gzip.decompress(path.read_bytes()))) as tar:
            assert {m.name[4:]: tar.extractfile(m).read() for m in tar if not m.isdir()} == contents
        root = unpack.unpack(path, Path(scratch, "out"))
        assert {name: (root / name).read_bytes() for name in contents} == contents


def test_threads_and_reuse_change_no_byte(tmp_path, new_objects, monkeypatch):
    rng = random.Random(1)
    contents = {f"small/{n}": rng.randbytes(200).hex().encode() * 9 for n in range(900)}
    for name in ("one", "two"):
        (tmp_path / name).write_bytes(rng.randbytes(9000) * 300)
    sources = contents | {name: tmp_path / name for name in ("one", "two")}

    def pack(threads):
        whole = {n: s if isinstance(s, bytes) else s.read_bytes() for n, s in sources.items()}
        table, path = entries_of(whole), tmp_path / "a.tz"
        return archive.write_archive(path, "top", table, sources.__getitem__, threads=threads)

    pack(2)
    sources["small/400+"] = b"new"
    sizes, deflate = [], archive._deflate
    monkeypatch.setattr(archive, "_deflate", lambda b, *a: sizes.append(len(b)) or deflate(b, *a))
    reused = pack(2)
    assert 0 < sum(sizes) < 1_500_000
    for threads in (1, 7):
        new_objects()
        assert pack(threads) == reused


def test_a_file_that_changes_meanwhile_spoils_no_later_archive(tmp_path, objects):
    (tmp_path / "f").write_bytes(b"new")
    with pytest.raises(TsipkgError, match="changed while it was being packed"):
        table = entries_of({"f": b"old"})
        archive.write_archive(tmp_path / "a.tz", "top", table, tmp_path.joinpath)
    write(tmp_path / "a.tz", {"f": b"old"})
    assert (unpack.unpack(tmp_path / "a.tz", tmp_path / "out") / "f").read_bytes() == b"old"


@pytest.mark.parametrize("program", ["tar", "busybox"])
def test_other_tars_unpack_links_and_long_names(checkout, program, run, tmp_path):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed, and conda-forge has no BusyBox")
    tar = ["busybox", "tar"] if program == "busybox" else ["tar"]
    long = f"docs/{'long name ' * 15}é"
    checkout.write(long, "text")
    checkout.recipe("bundle: {layout: service, files: [vendor/bin/app, docs]}")
    packaged = checkout.package()
    done = subprocess.run([*tar, "xzf", packaged.archive], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    root = tmp_path / packaged.manifest.root
    assert (root / long).read_text() == "text"
    assert (root / "bin/libmid.so").samefile(root / "lib/libmid.so")
    assert run(root / "bin/app") == "42\n"


def test_it_is_at_most_three_percent_larger_than_pigz_makes_it(tmp_path, tool):
    prefix = tool("gcc13")
    real = [*prefix.glob("lib/gcc/*/*/include/c++/bits/*"), (prefix / "lib/libgomp.so.1").resolve()]
    contents = {path.name: path.read_bytes() for path in real}
    assert len(contents) > 100
    write(tmp_path / "a.tz", contents)
    ours = (tmp_path / "a.tz").read_bytes()
    pigz = [tool("pigz") / "bin/pigz"]
    theirs = subprocess.run(pigz, input=gzip.decompress(ours), capture_output=True, check=True)
    assert len(ours) <= 1.03 * len(theirs.stdout)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("../escaped", b"x")], "outside the unpacked folder"),
        ([("top/l", tarfile.SYMTYPE, "../.."), ("top/l/escaped", b"x")], "through top/l"),
        ([("top/l", tarfile.SYMTYPE, "other"), ("top/l", b"x")], "twice"),
        ([("top/l", tarfile.LNKTYPE, "../a.tz")], "does not come before it"),
        ([("top/l", tarfile.SYMTYPE, "/absolute")], "leaves the archive"),
        ([("top/l", tarfile.SYMTYPE, "l")], "loops"),
        ([("top/p", tarfile.FIFOTYPE, "")], "a device or a pipe"),
        ([("top/\x1b[2J", b"x")], "control character"),
        ([("top/" + "n" * 300, b"x")], "longer than file systems allow"),
        ([("top/" + "d/" * 600, b"x")], "1024 bytes in a path"),
        ([("top/" + "n" * 100_000, b"x")], "64 KiB of headers"),
    ],
)
def test_odd_members_are_refused_and_nothing_lands_outside(tmp_path, members, message):
    with pytest.raises(UsageError, match=message):
        unpack.unpack(tar_of(tmp_path / "a.tz", *members), tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} == {"a.tz", "out"}


def test_a_huge_member_is_refused_from_its_header(tmp_path):
    info = tarfile.TarInfo("top/zeros")
    info.size = 1 << 40
    (tmp_path / "a.tz").write_bytes(gzip.compress(info.tobuf() + bytes(1 << 20)))
    with pytest.raises(UsageError, match="past the limit of 256 MiB"):
        unpack.unpack(tmp_path / "a.tz", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_too_many_members(tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "MAX_MEMBERS", 10)
    path = tar_of(tmp_path / "a.tz", *((f"top/{n}", b"") for n in range(11)))
    with pytest.raises(UsageError, match="limit of 10 members"):
        unpack.unpack(path, tmp_path / "out")


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_every_compression_is_read_and_every_cut_noticed(tmp_path, mode):
    members = [(f"./top/{n}", random.Random(n).randbytes(3000)) for n in range(3)]
    path = tar_of(tmp_path / "a", *members, mode=mode)
    assert (unpack.unpack(path, tmp_path / "whole") / "2").read_bytes() == members[2][1]
    whole = path.read_bytes()
    for length in (0, 10, 700, 4700, 9000, *([len(whole) - 3] if mode != "w" else [])):
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match="damaged, cut short or no tar archive"):
            unpack.unpack(path, tmp_path / str(length))


def test_damaged_tars_give_a_message_or_a_result(tmp_path):
    members = [("top/" + "n" * 120, b"x" * 600), ("top/l", tarfile.SYMTYPE, "m"), ("top/m", b"y")]
    whole, rng, refused = (
        tar_of(tmp_path / "a", *members, mode="w").read_bytes(),
        random.Random(3),
        0,
    )
    for number in range(300):
        content = bytearray(whole)
        content[rng.randrange(4096)] = rng.randrange(256)
        (tmp_path / "a").write_bytes(content)
        try:
            unpack.unpack(tmp_path / "a", tmp_path / str(number))
        except UsageError:
            refused += 1
    assert 100 < refused < 300


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ((f"top/{MANIFEST_FILE}", b'{"format": 2}'), "format 2.*\nUpgrade tsipkg"),
        ((f"top/{MANIFEST_FILE}", b'{"format": 1}'), "manifest is damaged"),
        (("top/other", b""), "tsipkg did not make it"),
    ],
)
def test_a_manifest_that_cannot_be_used(tmp_path, member, message):
    with pytest.raises(UsageError, match=message):
        read_manifest(tar_of(tmp_path / "a.tz", member))


def test_dot_dot_counts_from_where_a_link_leads():
    entries = {
        "a/deep": Entry(link=".."),
        "b": Entry(link="a/deep/.."),
        "c": Entry(link="a/deep/f"),
    }
    assert (follow(entries, "b"), follow(entries, "c")) == (None, "f")
