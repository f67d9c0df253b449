"""The pair of branches whose pull request shows only the fork's own change."""

import re
from dataclasses import dataclass

from tsipkg import progress
from tsipkg.errors import TsipkgError
from tsipkg.source import sync_state, vendored
from tsipkg.source.fork import Fork
from tsipkg.source.git import Git, listed, own_repository, printable, users_git
from tsipkg.source.regenerate import fork_base, loose_work, without_exclusions
from tsipkg.source.store import open_store


@dataclass(frozen=True)
class Review:
    baseline: str
    branch: str
    summary: str


def review_branches(fork: Fork) -> Review:
    """Made in the repository that has upstream's commits: the checkout, or the work folder."""
    sync_state.require_settled(fork)
    if fork.source.upstream:
        vendored.update(fork)
        git, applied = users_git(fork.folder), vendored.last_applied(fork.folder)
        assert applied
        base, tip, loose = applied.base, applied.head, vendored.edits(fork.folder)
    else:
        git = own_repository(fork.root, "review-branch")
        base, tip = fork_base(fork, git), git.text("rev-parse", "HEAD")
        loose = [name for names in loose_work(fork, git) for name in names]
    if loose:
        progress.warn(f"not committed, so not in the review:{listed(loose)}")
    baseline, branch = f"upstream-{base[:8]}-baseline", f"upstream-{base[:8]}-review"
    excluded: dict[str, list[str]] = {}
    with open_store(git, keep=True) as store:
        if not fork.source.upstream:
            tree, excluded = without_exclusions(fork, store, base, tip)
            old = git.commit_id(f"refs/heads/{branch}")
            message = f"The fork's change on upstream {base[:8]}\n"
            tip = old if old and store.tree_of(old) == tree else git.commit(tree, [base], message)
        rows = store.fields("diff-tree", "-r", "-z", "--numstat", base, tip)
    _point(git, baseline, base)
    _point(git, branch, tip)
    left_out = {each: n for each, n in excluded.items() if n and each not in fork.own_files}
    return Review(baseline, branch, _summary(baseline, branch, rows, left_out))


def _point(git: Git, branch: str, commit: str) -> None:
    """Make or move a branch, unless someone else has put it where it is."""
    current, mark = git.commit_id(f"refs/heads/{branch}"), f"refs/tsipkg/{branch}"
    if current != commit:
        if current and current != git.commit_id(mark):
            raise TsipkgError(
                f"the branch {branch} exists, at a commit that review-branch did not give it",
                f"Rename it: `git branch -m {branch} NEW_NAME`.",
            )
        git.run("branch", "--force", "--no-track", branch, commit)
    git.run("update-ref", mark, commit)


def _code(text: str) -> str:
    """Text that Markdown shows as it is, in a table's cell too."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * (len(fence) > 1)
    return fence + space + printable(text).replace("|", r"\|") + space + fence


def _summary(baseline: str, branch: str, rows: list[str], left_out: dict[str, list[str]]) -> str:
    folders: dict[str, list[tuple[str, int, int]]] = {}
    for added, removed, path in (row.split("\t", 2) for row in rows):
        folder, _, name = path.rpartition("/")
        # A binary file has no lines: git gives "-".
        counts = (int(added.replace("-", "0")), int(removed.replace("-", "0")))
        folders.setdefault(f"{folder or '.'}/", []).append((name, *counts))
    lines = [
        "## The fork's own change",
        "",
        f"`{branch}` against `{baseline}`: {len(rows)} files.",
        "",
        "| Folder | Files | Lines added | Lines removed | Names |",
        "|---|--:|--:|--:|---|",
    ]
    for folder, members in sorted(folders.items()):
        names, plus, minus = zip(*members, strict=True)
        shown = ", ".join([*map(_code, names[:8]), *(["..."] if names[8:] else [])])
        lines.append(f"| {_code(folder)} | {len(names)} | {sum(plus)} | {sum(minus)} | {shown} |")
    if left_out:
        counted = (f"{_code(each)} ({len(names)})" for each, names in left_out.items())
        lines += ["", f"Excluded, with the number of files: {', '.join(counted)}."]
    return "\n".join(lines)
