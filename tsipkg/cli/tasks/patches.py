"""Tasks that keep a fork's patch exact, and move it to a newer upstream."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from tsipkg import progress
from tsipkg.cli.command import command
from tsipkg.errors import TsipkgError, UsageError

if TYPE_CHECKING:
    from tsipkg.source.fork import Fork
    from tsipkg.source.replay import Step
    from tsipkg.source.sync import Progress


@command()
def apply_patch(recipe: str | None = None) -> None:
    """Apply the fork's patch, or prove that it is applied. If neither can be done, change nothing.

    Example: tsipkg apply-patch
    """
    from tsipkg.source import prepare
    from tsipkg.source.fork import open_fork

    fork = open_fork(recipe)
    with fork.turn():
        print(prepare.apply_patch(fork))


@command(
    check="Write nothing, and fail if the patch no longer gives the fork's tree.",
    base="The upstream commit of a fork that has no base file yet.",
    uncommitted="In-tree: take in changed and untracked files too, not only HEAD.",
)
def regenerate_patch(
    recipe: str | None = None,
    check: bool = False,
    base: str | None = None,
    uncommitted: bool = False,
) -> None:
    """Write the patch again from the fork, after proving that it gives the fork's tree.

    Example: tsipkg regenerate-patch --check
    """
    from tsipkg.source.fork import open_fork
    from tsipkg.source.git import listed
    from tsipkg.source.regenerate import regenerate

    fork = open_fork(recipe, new=bool(base))
    with fork.turn():
        draft = regenerate(fork, check, base, uncommitted)
    groups = {
        "Added to the patch": draft.added,
        "Dropped from the patch": draft.dropped,
        "Changed in the patch": draft.changed,
        "Patch files that are new, different or gone": draft.mails,
    }
    for heading, names in groups.items():
        if names:
            print(f"{heading}:{listed(names, most=len(names))}")
    for pattern, names in draft.excluded.items():
        print(f"Excluded by '{pattern}':{listed(names, most=len(names)) or ' nothing'}")
    place = fork.patch_file or fork.source.series
    if check and draft.drift:
        raise TsipkgError(
            "the patch has drifted from the fork",
            "Run `tsipkg regenerate-patch`, and commit the result.",
            file=place,
        )
    print(f"{'Wrote' if draft.drift else 'Up to date:'} {place} ({len(draft.files)} files)")


@command(
    to="The upstream commit, tag or branch to move the fork to.",
    resume="Go on, once the conflicts are resolved or after an interruption.",
    abort="Remove the sync's branch and work tree.",
    dry_run="Forecast the conflicts, and change nothing.",
)
def sync(
    recipe: str | None = None,
    to: str | None = None,
    resume: bool = False,
    abort: bool = False,
    dry_run: bool = False,
) -> None:
    """Carry the fork's change onto another upstream commit, on a new branch in its own work tree.

    Example: tsipkg sync --to upstream/master
    """
    from tsipkg.source import sync as syncing
    from tsipkg.source import sync_state
    from tsipkg.source.fork import open_fork

    root = sync_state.find_root(Path.cwd())
    if [bool(to), resume, abort].count(True) != 1 or (dry_run and not to):
        raise UsageError(
            "sync takes one of --to REV (with --dry-run or without), --resume and --abort",
            f"A sync is under way. {syncing.GO_ON}" if root else "Start with --to REV.",
        )
    if to and dry_run:
        _print_steps(syncing.forecast(open_fork(recipe, root), to))
        return
    if not to and not root:
        raise UsageError("no sync is under way", "Start one with `tsipkg sync --to REV`.")
    if root:
        recipe = sync_state.load(root).recipe
    elif recipe and Path(recipe).exists() and ("/" in recipe or "." in recipe):
        recipe = str(Path(recipe).resolve())
    fork = open_fork(recipe, root)
    with fork.turn():
        if abort:
            tip = syncing.abort(fork, sync_state.load(fork.root))
            print("The sync is undone." + (f" Its last commit was {tip[:12]}." if tip else ""))
        elif to:
            _conclude(fork, syncing.begin(fork, to, recipe))
        else:
            _conclude(fork, syncing.resume(fork, sync_state.load(fork.root)))


def _conclude(fork: "Fork", reached: "Progress") -> None:
    from tsipkg.source import sync as syncing

    state, there = reached.state, reached.fork
    _print_steps(reached.steps)
    if not state.committed:
        raise TsipkgError(f"there are conflicts to resolve in {there.folder}", syncing.GO_ON)
    print(f"The pin and the patch are committed on {state.branch}, in {state.worktree}")
    if fork.recipe_files:
        try:
            _build(fork, there, state.recipe)
        except TsipkgError as error:
            advice = (
                f"The merged fork does not build: upstream may now define what the patch adds. "
                f"Mend it in {there.folder}, run `tsipkg regenerate-patch` there and commit. "
            )
            remedy = "\n".join(filter(None, (error.remedy, advice + syncing.GO_ON)))
            raise TsipkgError(error.cause, remedy, log=error.log) from error
    syncing.close(fork)
    print(f"Take it with: git merge --ff-only {state.branch}")


def _build(fork: "Fork", there: "Fork", recipe: str | None) -> None:
    from dataclasses import replace

    import msgspec

    from tsipkg import pipeline
    from tsipkg.recipe.configuration import select
    from tsipkg.recipe.project import open_project

    file = there.recipe_files[0]
    if file != fork.recipe_files[0] and all(path.exists() for path in there.recipe_files):
        project = open_project(str(file))
    else:
        # The branch lacks the recipe, and the nearest one would build the user's checkout.
        project = open_project(recipe, fork.root)
        moved = msgspec.structs.replace(project.recipe, source=there.source)
        project = replace(project, root=there.root, recipe=moved)
    if project.recipe.steps:
        pipeline.run(select(project), until="build")
    else:
        progress.note("The recipe has no steps, so there is nothing to build")


def _print_steps(steps: "list[Step]") -> None:
    from tsipkg.source.git import printable

    fates: Counter[str] = Counter()
    for step in steps:
        indent = "  " * bool(step.layer.mail)
        if step.layer.mail:
            print(f"{step.fate:<11}{printable(step.layer.file.name)}")
        fates.update([step.fate] if step.layer.mail else (each.fate for each in step.files))
        for file in sorted(step.files, key=lambda each: each.fate == "conflict"):
            if step.layer.mail and file.fate == "clean":
                continue
            now = f" -> {printable(file.now)}" if file.now else ""
            why = " (now upstream)" * (file.fate == "dropped")
            print(f"{indent}{file.fate:<11}{printable(file.name)}{now}{why}")
            for commit in file.commits:
                print(f"{indent}{'':<13}{printable(commit)}")
    if steps:
        usual = dict.fromkeys(("clean", "dropped", "moved", "conflict"), 0)
        print(", ".join(f"{count} {fate}" for fate, count in (usual | fates).items()))


@command()
def review_branch(recipe: str | None = None) -> None:
    """Make the two local branches that show only the fork's change, and print a summary of it.

    Example: tsipkg review-branch > summary.md
    """
    from tsipkg.source.fork import open_fork
    from tsipkg.source.review import review_branches

    fork = open_fork(recipe)
    with fork.turn():
        review = review_branches(fork)
    print(review.summary)
    progress.note(
        f"Nothing was pushed. From {fork.folder}, push {review.baseline} and {review.branch}, "
        "and open a pull request of the second against the first."
    )
