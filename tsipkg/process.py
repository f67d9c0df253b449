"""Every child process starts here: from an argument list, and never to outlive tsipkg."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from tsipkg import progress
from tsipkg.errors import FREE_SPACE, TsipkgError

Argv = Sequence[str | Path]
Item = TypeVar("Item")
Result = TypeVar("Result")

GRACE_SECONDS = 2
FULL_DISK_BYTES = 1 << 20
# SIGKILL gives us no chance to clean up. This shell is told which process groups are alive, and
# when our end of its pipe closes it stops them and removes the run's scratch folder.
_REAPER = f"""
while read -r line; do groups=$line; done
[ -z "$groups" ] || {{ kill -TERM $groups; sleep {GRACE_SECONDS}; kill -KILL $groups; }}
[ ! -d "$1" ] || rm -rf -- "$1"
"""

_guard = threading.Lock()
_groups: set[int] = set()
_reaper: "subprocess.Popen[bytes] | None" = None
_cancelled = threading.Event()


def _start_reaper(scratch: str = "") -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        ["/bin/sh", "-c", _REAPER, "tsipkg-reaper", scratch],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": f"{os.environ.get('PATH', '')}:{os.defpath}"},
        bufsize=0,
        start_new_session=True,
    )


def _track(group: int, alive: bool) -> None:
    global _reaper
    with _guard:
        (_groups.add if alive else _groups.discard)(group)
        if _reaper is None or _reaper.poll() is not None:
            _reaper = _start_reaper()
        assert _reaper.stdin
        _reaper.stdin.write(" ".join(f"-{each}" for each in _groups).encode() + b"\n")


@contextmanager
def own_tmpdir() -> Iterator[None]:
    """Put every temporary file, ours and the children's, in one folder that goes however we end."""
    global _reaper
    folder = None
    with suppress(OSError):
        folder = tempfile.mkdtemp(prefix="tsipkg-")
    if folder is None:  # `clean` must work on a full disk
        yield
        return
    before = _reaper, tempfile.tempdir, os.environ.get("TMPDIR")
    with _start_reaper(folder) as _reaper:
        try:
            tempfile.tempdir = os.environ["TMPDIR"] = folder
            yield
        finally:
            del os.environ["TMPDIR"]
            _reaper, tempfile.tempdir, chosen = before
            if chosen is not None:
                os.environ["TMPDIR"] = chosen
            shutil.rmtree(folder, ignore_errors=True)


def _stop_if_cancelled() -> None:
    if _cancelled.is_set():
        raise KeyboardInterrupt


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def quoted(argv: Argv) -> str:
    return shlex.join(map(str, argv))


@contextmanager
def started(argv: Argv, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A running child, with `Popen`'s options. Leaving the block stops it and its children."""
    _stop_if_cancelled()
    progress.detail(f"$ {quoted(argv)}")
    options.setdefault("stdin", subprocess.DEVNULL)
    try:
        child = subprocess.Popen(argv, start_new_session=True, **options)
    except OSError as error:
        raise TsipkgError(
            f"cannot run {argv[0]}: {error.strerror}",
            "Check that it is installed, executable and built for this machine.",
        ) from error
    with child:
        try:
            _track(child.pid, alive=True)
            _stop_if_cancelled()
            yield child
        finally:
            # Ninja starts compilers in groups of their own, and stops them only on a polite signal.
            _signal(child.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)
            _signal(child.pid, signal.SIGKILL)
            _track(child.pid, alive=False)
            # A child that we stopped must not be recorded as a failed probe or check.
            _stop_if_cancelled()


def capture(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
    check: bool = True,
) -> "subprocess.CompletedProcess[bytes]":
    """Run a command whose output is small enough to hold."""
    pipe = subprocess.PIPE
    with started(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as child:
        try:
            out, err = child.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            raise TsipkgError(f"{quoted(argv)} did not finish in {timeout:g} s") from None
    if check and child.returncode:
        said = (err or out).decode(errors="replace").strip()[-2000:]
        raise TsipkgError(f"{quoted(argv)} {ending(child.returncode)}\n{said}".strip())
    return subprocess.CompletedProcess(argv, child.returncode, out, err)


def output(argv: Argv, **options: Any) -> str:
    """What a command prints, without surrounding white space. Options are `capture`'s."""
    return os.fsdecode(capture(argv, **options).stdout).strip()


def ending(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _tail(lines: Iterable[str]) -> str:
    return "".join(deque(lines, 15)).rstrip()


def run_logged(
    argv: Argv,
    log: Path,
    *,
    what: str,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
    excerpt: Callable[[Iterable[str]], str] = _tail,
    remedy: str = "",
) -> None:
    """Run a long command into a new `log`. A failure shows the `excerpt` of it, and its path."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        log.open("wb", buffering=0) as sink,
        started(argv, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child,
    ):
        assert child.stdout
        sink.write(os.fsencode(f"$ {quoted(argv)}\n"))
        start = sink.tell()
        for raw in child.stdout:
            sink.write(raw)
            line = raw.decode(errors="replace").rstrip()
            progress.detail(line)
            if on_line:
                on_line(line)
        status = child.wait()
    if status:
        # CMake does not notice a write that was cut short, and then blames what it wrote.
        disk = shutil.disk_usage(log)
        if disk.total and disk.free < FULL_DISK_BYTES:
            remedy = f"There is no space left on the disk of {log.parent}. {FREE_SPACE}"
        with log.open(encoding="utf-8", errors="replace") as lines:
            lines.seek(start)
            raise TsipkgError(f"{what} {ending(status)}:\n{excerpt(lines)}", remedy, log=log)


def concurrently(
    work: Callable[[Item], Result], items: Sequence[Item], limit: int | None = None
) -> list[Result]:
    """`work` on each item in threads. The first failure stops every child and is raised."""
    if len(items) < 2 or limit == 1:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor, as_completed

    pool = ThreadPoolExecutor(limit or len(items))
    outermost = threading.current_thread() is threading.main_thread()
    try:
        futures = [pool.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    except BaseException:
        if outermost:
            _cancelled.set()
            with _guard:
                for group in _groups:
                    _signal(group, signal.SIGTERM)
        raise
    finally:
        try:
            pool.shutdown(cancel_futures=True)
        finally:
            if outermost:
                _cancelled.clear()
