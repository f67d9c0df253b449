"""A numbered series of mails: into commits, and back into files under the names they had."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tsipkg.errors import TsipkgError
from tsipkg.source.patch import Patch, proven_diff, read_patch
from tsipkg.source.store import Store


@dataclass(frozen=True)
class Mail:
    """`author` holds git's variables for the name, address and date."""

    patch: Patch
    subject: str
    message: bytes
    author: dict[str, str]

    def committed(self, store: Store, tree: str, parent: str) -> str:
        return store.fixed_commit(tree, parent, self.message, **self.author)


def read_mail(store: Store, patch: Patch) -> Mail:
    body, diff = store.folder / "body", store.folder / "diff"
    said = store.text("mailinfo", "-b", body, diff, stdin=patch.text.lstrip())
    headers = dict(line.split(": ", 1) for line in said.split("\n") if ": " in line)
    if missing := [name for name in ("Author", "Subject", "Date") if not headers.get(name)]:
        raise TsipkgError(
            f"a patch of a series must be a mail, but this has no {' and no '.join(missing)}",
            "Write it with `git format-patch`, or name a plain diff as 'patch' in the recipe.",
            file=patch.file,
        )
    subject = headers["Subject"]
    message = (os.fsencode(subject) + b"\n\n" + body.read_bytes().strip(b"\n")).rstrip() + b"\n"
    author = {
        "GIT_AUTHOR_NAME": headers["Author"],
        "GIT_AUTHOR_EMAIL": headers.get("Email", ""),
        "GIT_AUTHOR_DATE": headers["Date"],
    }
    return Mail(Patch(patch.file, diff.read_bytes(), patch.converted), subject, message, author)


def export(
    store: Store, commits: list[str], folder: Path, old_files: list[Path]
) -> dict[Path, bytes]:
    """The files of the series for `commits`. One that still says the same keeps its bytes."""
    unclaimed = [read_mail(store, read_patch(path)) for path in old_files]
    drafts = []
    for commit in commits:
        form = ("--stdout", "--zero-commit", "--no-signature", "--no-numbered", "--no-renames")
        text = store.run("format-patch", "-1", *form, "--binary", "--full-index", commit).stdout
        if text:
            drafts.append((commit, text, read_mail(store, Patch(folder, text))))
    claimed: dict[str, Mail] = {}
    # A reworded patch is still known by its author and date.
    for fields in (("subject", "author"), ("subject",), ("author",)):
        for commit, _, mail in drafts:
            for old in unclaimed if commit not in claimed else ():
                if all(getattr(old, field) == getattr(mail, field) for field in fields):
                    claimed[commit] = old
                    unclaimed.remove(old)
                    break
    names, texts, last = [], [], 0
    for commit, text, mail in drafts:
        parent, tree, known = f"{commit}^", store.tree_of(commit), claimed.get(commit)
        if store.apply(parent, mail.patch.text)[0] != tree:
            proven_diff(store, parent, tree)
            raise TsipkgError(
                f"the commit '{mail.subject}' cannot be read back from its mail",
                "Indent any line of its message that starts like a diff.",
            )
        same = known and (known.message, known.author) == (mail.message, mail.author)
        if known and same and _says(store, known, commit):
            text = known.patch.file.read_bytes()
        slug = store.text("log", "-1", "--format=%f", commit)[:52].rstrip("-.") or "patch"
        names.append(known.patch.file.name if known else f"{last + 1:04}-{slug}.patch")
        last = _number(names[-1])
        texts.append(text)
    if sorted(set(names), key=lambda name: (_number(name), name)) != names:
        names = [re.sub(r"^\d+", f"{place:04}", name) for place, name in enumerate(names, 1)]
    return {folder / name: text for name, text in zip(names, texts, strict=True)}


def _says(store: Store, mail: Mail, commit: str) -> bool:
    return store.apply(f"{commit}^", mail.patch.text)[0] == store.tree_of(commit)


def _number(name: str) -> int:
    return int(re.split(r"\D", name)[0])
