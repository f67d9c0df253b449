"""The `inspect` task."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from tsipkg.cli.command import command
from tsipkg.cli.terminal import print_table
from tsipkg.errors import TsipkgError, UsageError, nearest

if TYPE_CHECKING:
    from tsipkg.bundle.inspection import Change, Report

ARCHES = {"aarch64": "aarch64", "arm64": "aarch64", "x86_64": "x86_64", "amd64": "x86_64"}
SHOWN_SYMBOLS = 8


@command(
    bundle="The tarball to audit: plain, gzip, bzip2 or xz.",
    against="An older tarball. Shows what changed in files, sizes, dependencies and symbols.",
    arch="aarch64 or x86_64. Default: the manifest's, else the archive's name or files tell.",
    glibc="The target's glibc, such as 2.36. Default: the manifest's, else not checked.",
    system_library="A glob of libraries that the target provides, besides glibc. May be repeated.",
)
def inspect(
    bundle: str | None = None,
    against: str | None = None,
    arch: str | None = None,
    glibc: str | None = None,
    system_library: tuple[str, ...] = (),
    json: bool = False,
) -> None:
    """Audit any tarball without running it, or compare two. Exits 1 on a finding.

    Example: tsipkg inspect --bundle dist/tsi-ggml-0.2.0.tz --against tsi-ggml-0.1.0.tz
    """
    import msgspec

    from tsipkg.bundle.audit import remedies
    from tsipkg.bundle.inspection import inspect_archive

    if not bundle:
        raise UsageError("inspect needs an archive", "Name one with --bundle FILE.")
    if arch and arch.lower() not in ARCHES:
        raise UsageError(f"--arch cannot be '{arch}'", nearest(arch, ARCHES))
    if glibc and not re.fullmatch(r"[0-9]+\.[0-9]+", glibc):
        raise UsageError(f"--glibc cannot be '{glibc}'", "Give a version such as 2.36.")
    report = inspect_archive(
        Path(bundle).expanduser(),
        Path(against).expanduser() if against else None,
        arch=arch and ARCHES[arch.lower()],
        glibc=glibc,
        libraries=system_library,
    )
    if json:
        print(msgspec.json.format(msgspec.json.encode(report)).decode())
    else:
        _show(report)
    if count := len(report.findings):
        remedy = remedies(report.findings)
        if not report.release and any(each.rule == "library" for each in report.findings):
            remedy += "\nFor this audit, --system-library names what the machine has."
        raise TsipkgError(f"{report.archive} has {count} finding{'s' * (count > 1)}", remedy)


def _show(report: "Report") -> None:
    floor = report.platform.glibc
    facts = {
        "release": report.release or "unknown: the archive has no manifest",
        "sha256": report.sha256,
        "contents": f"{report.files:,} files and links, {report.size:,} bytes",
        "machine": report.platform.arch or "any",
        "glibc": f"needs {report.glibc_needed or 'none'}; "
        + (f"the target has {floor}" if floor else "give --glibc to check that"),
        "blobs": report.blob_kind,
        "findings": len(report.findings) or "none",
    }
    print_table(["Archive", ""], [("file", report.archive), *(f for f in facts.items() if f[1])])
    if report.changes is None and report.binaries:
        print()
        print_table(
            ["ELF file", "Machine", "Bytes", "glibc", "Needs"],
            [
                (each.path, each.machine, f"{each.size:,}", each.glibc or "", " ".join(each.needed))
                for each in report.binaries
            ],
        )
    elif report.changes:
        print()
        print_table(["File", "Change", "Bytes", "Details"], map(_change_row, report.changes))
    elif report.changes is not None:
        print("\nThe two archives hold the same files.")
    if report.findings:
        print()
        rows = [(each.rule, each.path, each.problem) for each in report.findings]
        print_table(["Rule", "File", "Finding"], rows)


def _change_row(change: "Change") -> tuple[str, str, str, str]:
    details = list(change.notes)
    lists = {
        "now needs": change.needed_added,
        "no longer needs": change.needed_removed,
        "now exports": change.symbols_added,
        "no longer exports": change.symbols_removed,
    }
    for label, names in lists.items():
        if names:
            rest = len(names) - SHOWN_SYMBOLS
            more = f" and {rest} more (see --json)" if rest > 0 else ""
            details.append(f"{label} {', '.join(names[:SHOWN_SYMBOLS])}{more}")
    grown = (change.new_size or 0) - (change.old_size or 0)
    return change.path, change.kind, f"{change.new_size or 0:,} ({grown:+,})", "\n".join(details)
