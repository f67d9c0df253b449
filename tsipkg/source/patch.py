"""Patch files: read as editors save them, applied to a tree, and written with a proof."""

import codecs
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tsipkg.errors import TsipkgError, UsageError
from tsipkg.source.git import listed
from tsipkg.source.store import Store

MAX_BYTES = 512 << 20
_SECTION = re.compile(rb"(?m)^(?=diff --git )")
_INDEX = re.compile(rb"(?m)^index ([0-9a-f]+)\.\.([0-9a-f]+)")
_GITLINK = re.compile(rb"(?m)^(?:index \S+|new file mode|deleted file mode) 160000$")
_KEEP_ENDINGS = (
    "Its line endings were converted to CRLF, which hides those of the files in it. "
    "Restore it, and add '*.patch -text' to .gitattributes."
)


def read_saved(path: Path) -> bytes:
    """A text file's bytes, less a byte order mark."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(
                f"larger than the limit of {MAX_BYTES >> 20} MiB", "Exclude large files.", file=path
            )
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror}",
            "Check the path. `tsipkg regenerate-patch` writes a fork's first patch.",
        ) from error
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError("saved as UTF-16", "Save it as UTF-8.", file=path)
    return data.removeprefix(codecs.BOM_UTF8)


@dataclass(frozen=True)
class Patch:
    """`converted` says that the whole file had CRLF line endings, which `text` no longer has."""

    file: Path
    text: bytes
    converted: bool = False

    def names(self, store: Store) -> list[str]:
        """Every path that it touches, on either side of a rename."""
        found: set[str] = set()
        for direction in ((), ("--reverse",)) if self.text.strip() else ():
            done = store.run("apply", "--numstat", "-z", *direction, stdin=self.text, check=False)
            if done.returncode:
                raise TsipkgError(
                    f"not a patch that git can read: {os.fsdecode(done.stderr).strip()}",
                    "Restore it from git, or write it again with `tsipkg regenerate-patch`.",
                    file=self.file,
                )
            found.update(row.split("\t", 2)[2] for row in os.fsdecode(done.stdout).split("\0")[:-1])
        if outside := [n for n in found if n.startswith("/") or {"..", ".git"} & {*n.split("/")}]:
            raise TsipkgError(
                f"it names paths outside the source:{listed(outside)}",
                "Write it again with `tsipkg regenerate-patch`.",
                file=self.file,
            )
        return sorted(found)

    def blob_ids(self) -> list[tuple[str, str]]:
        """The id, perhaps shortened, of each file before and after; all zeros if it is absent."""
        return [(old.decode(), new.decode()) for old, new in _INDEX.findall(self.text)]

    def new_lines(self) -> set[bytes]:
        """The lines that it adds and shows nowhere else, stripped, less those with no word."""
        lines = re.findall(rb"(?m)^(?!\+\+\+ )([-+ ])(.*)", self.text)
        old = {line.strip() for mark, line in lines if mark != b"+"}
        return {line.strip() for _, line in lines if re.search(rb"\w", line)} - old

    def without_submodules(self) -> "Patch":
        kept = (part for part in _SECTION.split(self.text) if not _GITLINK.search(part))
        return Patch(self.file, b"".join(kept), self.converted)

    def applied_to(self, store: Store, tree: str, what: str) -> str:
        """The patched tree. `what` names `tree` in the message if there can be none."""
        result, said = store.apply(tree, self.text)
        if result is None:
            raise TsipkgError(
                f"the patch does not apply to {what}:{listed(said.splitlines())}",
                _KEEP_ENDINGS
                if self.converted
                else "If the pin was changed by hand, put it back and use `tsipkg sync --to REV`. "
                "If an editor changed the patch or its trailing spaces, restore it from git.",
                file=self.file,
            )
        if self.converted:
            # A new CRLF file would come out as LF without complaint. Its id tells.
            made = [change.new.id for change in store.changes(tree, result).values() if change.new]
            added = {new for old, new in self.blob_ids() if not int(old, 16)}
            if added - {each[:size] for size in set(map(len, added)) for each in made}:
                raise TsipkgError(
                    "a file that it adds does not match its checksum", _KEEP_ENDINGS, file=self.file
                )
        return result


def read_patch(path: Path) -> Patch:
    text = read_saved(path)
    # The lines of a CRLF file end so in any patch; those that git itself writes never do.
    header = re.search(rb"(?m)^(?:diff --git |@@ -\d).*\n", text)
    converted = bool(header and header[0].endswith(b"\r\n"))
    if converted:
        text = text.replace(b"\r\n", b"\n")
    if text and not text.endswith(b"\n"):
        text += b"\n"
    if b"\nGIT binary patch\n" in _SECTION.split(text)[-1] and not text.endswith(b"\n\n"):
        text += b"\n"
    return Patch(path, text, converted)


def proven_diff(store: Store, base: str, tree: str) -> bytes:
    """The patch from `base` to `tree`, once applying it has been seen to give `tree`."""
    # `git apply` cannot follow every rename, such as that of a file into a folder of its name.
    for renames in (True, False):
        text = store.diff(base, tree, renames)
        result, said = store.apply(base, text)
        if result == store.tree_of(tree):
            return text
    wrong = store.changes(tree, result) if result else said.splitlines()
    raise TsipkgError(
        f"git's patch would not give the fork's tree, so the old one is kept:{listed(wrong)}",
        "Rename or exclude those files.",
    )
