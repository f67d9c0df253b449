"""Locks of conda-forge packages, and the folders that they are installed to."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from tsipkg import cache, files, process, progress
from tsipkg.digests import key
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.toolchain.profiles import Profile
from tsipkg.toolchain.record import Package

LOCK_FORMAT = 1
MIRROR = "TSIPKG_CONDA_MIRROR"

Result = TypeVar("Result")

_in_use: set[Path] = set()


class _Format(msgspec.Struct):
    format: int


class Lock(_Format):
    specs: tuple[str, ...]
    platforms: dict[str, tuple[Package, ...]]


def host_arch() -> str:
    return os.uname().machine


def conda_platform(arch: str) -> str:
    return "linux-64" if arch == "x86_64" else f"linux-{arch}"


def locked(profile: Profile, platform: str | None = None) -> tuple[Package, ...] | None:
    """The profile's packages for `platform`, by default the host's; None if no lock fits it."""
    platform = platform or conda_platform(host_arch())
    if not profile.spec.packages or platform not in profile.spec.platforms:
        return None
    remedy, path = f"Run `tsipkg lock --profile {profile.name}`.", profile.lock_file
    try:
        text = path.read_text(encoding="utf-8-sig")
        if msgspec.json.decode(text, type=_Format).format > LOCK_FORMAT:
            raise UsageError("a newer tsipkg wrote this lock", "Upgrade tsipkg.", file=path)
        lock = msgspec.json.decode(text, type=Lock)
    except FileNotFoundError:
        raise UsageError("this profile has no lock", remedy, file=profile.path) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"this lock is damaged: {error}", remedy, file=path) from error
    if lock.specs != profile.spec.packages or platform not in lock.platforms:
        raise UsageError("this lock is older than its profile", remedy, file=path)
    return lock.platforms[platform]


def _rattler(request: dict[str, object], what: str, on_line: Callable[[bytes], None]) -> None:
    """Rattler's threads cannot be interrupted from Python, so it runs in a process of its own."""
    mirror, pipe = os.environ.get(MIRROR), subprocess.PIPE
    argv = [sys.executable, "-P", str(Path(__file__).with_name("conda.py"))]
    with process.started(argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as child:
        assert child.stdin and child.stdout
        child.stdin.write(files.to_json(request | {"channel": mirror or "conda-forge"}))
        child.stdin.close()
        said = b""
        for line in child.stdout:
            if line.startswith(b"> "):
                on_line(line[2:])
            else:
                said += line
        if child.wait():
            cause = re.sub(r"//[^/\s]*@|/t/[^/\s]+|\?\S+", "/...", said.decode(errors="replace"))
            raise TsipkgError(
                f"could not {what}: {cause.strip()}",
                f"Check the network and the free space. Behind a firewall, set {MIRROR} to a "
                "mirror of conda-forge; or build with --toolchain system.",
            )


def _entry_name(profile: Profile, packages: tuple[Package, ...]) -> str:
    return f"{profile.name}-{key([package.sha256 for package in packages])[:12]}"


def is_installed(profile: Profile) -> bool:
    packages = locked(profile)
    return bool(packages and cache.has("environments", _entry_name(profile, packages)))


def install(profile: Profile, platform: str | None = None) -> Path:
    """The prefix that holds the profile's locked packages. They are downloaded once per user."""
    platform = platform or conda_platform(host_arch())
    packages = locked(profile, platform)
    if packages is None:
        raise TsipkgError(
            f"the profile '{profile.name}' has no lock for {platform}",
            "Add that platform to a copy of the profile beside your recipe, and run `tsipkg lock`.",
        )

    def make(prefix: Path) -> None:
        with progress.activity(f"install {profile.name}") as work:
            request = {"install": packages, "prefix": prefix, "platform": platform}

            def show(line: bytes) -> None:
                work.advance(*msgspec.json.decode(line, type=tuple[int, int, str]))

            _rattler(dict(request), f"install {profile.name}", show)
            # These compilers would write their own prefix into every program as its RPATH.
            for specs in prefix.glob("lib/gcc/*/*/specs"):
                files.write(specs, specs.read_text().replace(f"-rpath {prefix}/lib", ""))
            work.outcome = f"{len(packages)} packages"

    prefix = cache.entry("environments", _entry_name(profile, packages), make)
    _in_use.add(prefix)
    return prefix


def mending(work: Callable[[], Result]) -> Result:
    """`work`, and once more if it failed while a toolchain or tool that it used was damaged."""
    _in_use.clear()
    try:
        return work()
    except UsageError:
        raise
    except TsipkgError:
        # A compiler's error comes this way too, so only files touched since the install are read.
        damaged = [each for each in sorted(_in_use) if discard_if_damaged(each, quick=True)]
        if not damaged:
            raise
    return work()


def discard_if_damaged(prefix: Path, quick: bool = False) -> bool:
    """Check a prefix against its packages' own records; if it fails, have it installed anew."""
    with cache.holding(prefix):
        # Removing the downloads is the install's last change to the folder.
        trusted = prefix.stat().st_mtime_ns if quick and prefix.exists() else 0
        records = [files.load_json(path, _Installed) for path in prefix.glob("conda-meta/*.json")]
        if records and all(
            record and all(item.intact(prefix, trusted) for item in record.paths_data.paths)
            for record in records
        ):
            return False
        progress.warn(f"{prefix} is damaged, and is installed again")
        cache.discard(prefix)
    return True


class _File(msgspec.Struct, rename={"path": "_path"}):
    path: str
    path_type: str
    sha256: str = ""
    sha256_in_prefix: str = ""

    def intact(self, prefix: Path, trusted_until_ns: int) -> bool:
        # Python writes its bytecode anew as it sees fit.
        if self.path.endswith(".pyc"):
            return True
        try:
            changed = os.lstat(f"{prefix}/{self.path}").st_ctime_ns > trusted_until_ns
        except OSError:
            return False
        if not changed or self.path_type != "hardlink" or self.path.endswith("/specs"):
            return True
        path, digest = prefix / self.path, self.sha256_in_prefix or self.sha256
        return path.is_file() and digest in ("", files.sha256(path))


class _Files(msgspec.Struct):
    paths: list[_File]


class _Installed(msgspec.Struct):
    paths_data: _Files


def write_lock(profile: Profile) -> bool:
    """Solve the profile's specs afresh. True if that changed its lock."""
    solved: list[bytes] = []
    for platform in profile.spec.platforms:
        request: dict[str, object] = {"solve": profile.spec.packages, "platform": platform}
        _rattler(request, f"solve {profile.name} for {platform}", solved.append)
    packages = [msgspec.json.decode(line, type=tuple[Package, ...]) for line in solved]
    platforms = dict(zip(profile.spec.platforms, packages, strict=True))
    lock = Lock(LOCK_FORMAT, profile.spec.packages, platforms)
    # One package a line, so that a refresh is easy to review.
    text = re.sub(r'(?=\{"name"|"linux-\w+":)', "\n", files.to_json(lock).decode()) + "\n"
    changed = not profile.lock_file.exists() or profile.lock_file.read_bytes() != text.encode()
    files.write(profile.lock_file, text)
    return changed
