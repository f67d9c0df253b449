"""Removing what tsipkg made in a project, and nothing else."""

from contextlib import nullcontext, suppress
from pathlib import Path

from tsipkg import files
from tsipkg.bundle.dist import CHECKSUMS, listed_checksums, made_files, record_checksums
from tsipkg.recipe.project import Project
from tsipkg.source.prepare import clean_source

# The source stage tidies its own folders, since they may hold the user's edits.
_MADE = ("blobs", "build", "init", "validation", "digests", "checksums.lock")


def clean_project(project: Project) -> list[Path]:
    """Returns what was kept because it holds the user's work."""
    work = project.work
    with project.turn():
        _clean_dist(project)
        kept = clean_source(project)
        files.sweep(work)
        validating = work / "validation" / "lock"
        with files.turn(validating, "validation") if validating.exists() else nullcontext():
            for path in (work / name for name in _MADE):
                # A link to another disk is the user's, and so may be other things behind it.
                files.remove(path / project.recipe.name if path.is_symlink() else path)
        own = {work / "lock", work / ".gitignore"}
        if set(work.iterdir()) <= own:
            for path in sorted(own):
                files.remove(path)
            with suppress(OSError):
                work.rmdir()
        return kept


def _clean_dist(project: Project) -> None:
    made, checksums = made_files(project), project.dist / CHECKSUMS
    others = (project.dist / name for name in listed_checksums(project))
    shared = checksums in made and any(path not in made and path.is_file() for path in others)
    for path in made:
        if not (shared and path == checksums):
            files.remove(path)
    if shared:
        record_checksums(project, {})
    files.sweep(project.dist)
    with suppress(OSError):
        project.dist.rmdir()
