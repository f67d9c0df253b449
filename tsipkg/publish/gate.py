"""What an archive must have behind it before it goes to a board or to the public."""

from dataclasses import dataclass

from tsipkg.bundle.manifest import Packaged
from tsipkg.errors import TsipkgError
from tsipkg.process import quoted
from tsipkg.smoke.result import Result, read_result


@dataclass(frozen=True)
class Cleared:
    packaged: Packaged
    result: Result
    waiver: str = ""
    """Why it ships without the pass on a board that it needs."""


def passed_smoke(packaged: Packaged) -> Result:
    """The pass that these very bytes have."""
    name, result = packaged.archive.name, read_result(packaged.archive)
    again = f"Run `{quoted(['tsipkg', 'smoke', '--bundle', packaged.archive])}`."
    if result is None:
        raise TsipkgError(
            f"{name} has no smoke result",
            f"{again} From CI, download its .smoke.json with it.",
        )
    if result.sha256 != packaged.sha256:
        raise TsipkgError(
            f"{name} changed after its smoke test: "
            f"it was {result.sha256[:12]} and is {packaged.sha256[:12]}",
            again,
        )
    failed = [check.name for check in result.checks if not check.passed]
    if not result.executed and not failed:
        raise TsipkgError(
            f"the smoke test of {name} executed no shipped program",
            "Add one under `smoke.checks` in the recipe, and run `tsipkg release`.",
        )
    if failed or not result.passed:
        raise TsipkgError(
            f"{name} failed its smoke test {place(result)}: {', '.join(failed) or 'see its log'}",
            f"Mend the cause. {again}",
        )
    return result


def place(result: Result) -> str:
    return {"host": "on the host", "emulated": "under emulation", "hardware": "on hardware"}[
        result.where
    ]


def clear(packaged: Packaged, waiver: str = "") -> Cleared:
    """Let an archive be published, or say why not."""
    name, manifest = packaged.archive.name, packaged.manifest
    if manifest.source.dirty:
        raise TsipkgError(
            f"{name} was built from uncommitted sources",
            "Commit or remove what `git status` shows, and run `tsipkg release`."
            if manifest.source.commit
            else "Commit them to a git repository, and run `tsipkg release`.",
        )
    if manifest.toolchain.fallback:
        raise TsipkgError(
            f"{name} was built by the system's compiler, for want of the recipe's",
            "`tsipkg doctor` says what is missing. "
            "If that compiler is the right one, run `tsipkg release --toolchain system`.",
        )
    result = passed_smoke(packaged)
    if manifest.blob_kind != "sdk" or result.where == "hardware":
        return Cleared(packaged, result)
    if not waiver:
        raise TsipkgError(
            f"{name} holds SDK blobs, which only a board can load, and passed {place(result)}",
            "Run `tsipkg smoke --host BOARD`, or give --waiver 'REASON' to record why not.",
        )
    return Cleared(packaged, result, waiver)
