"""Removing what tsipkg made in a project, and nothing else."""

from contextlib import suppress
from pathlib import Path

from tsipkg import files
from tsipkg.bundle.stage import made_files
from tsipkg.recipe.project import Project
from tsipkg.source.prepare import clean_source

# The source stage tidies its own folders, since they may hold the user's edits.
_MADE = ("blobs", "build", "init")


def clean_project(project: Project) -> list[Path]:
    """Returns what was kept because it holds the user's work."""
    with project.turn():
        for path in made_files(project):
            files.remove(path)
        files.sweep(project.dist)
        with suppress(OSError):
            project.dist.rmdir()
        for name in _MADE:
            files.remove(project.work / name)
        return clean_source(project)
