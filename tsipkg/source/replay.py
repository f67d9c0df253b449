"""A fork's patches carried one by one onto a new upstream. It changes no file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tsipkg.source import resolutions
from tsipkg.source.git import Git
from tsipkg.source.merge import Fate, Merge, Outcome, merge, outcomes
from tsipkg.source.store import Store
from tsipkg.source.vendored import Layer

_GRAVITY: tuple[Fate, ...] = ("conflict", "resolved", "remembered", "moved", "clean", "dropped")


@dataclass(frozen=True)
class Step:
    """What became of one patch. `commit` is on top of `parent`, and equal to it if dropped."""

    layer: Layer
    parent: str
    commit: str
    merge: Merge
    files: list[Outcome]

    @property
    def fate(self) -> Fate:
        fates = {outcome.fate for outcome in self.files}
        if self.commit == self.parent and not self.merge.conflicts:
            return "dropped"
        return next(fate for fate in _GRAVITY if fate in fates)


@dataclass(frozen=True)
class Replay:
    """`history` is the repository that has upstream's commits, and `memory` past resolutions."""

    store: Store
    history: Git
    memory: Path
    base: str
    target: str
    layers: list[Layer]

    def run(self, resolved: Mapping[int, str], forecast: bool = False) -> list[Step]:
        """Up to the first conflict; or, as a `forecast`, past each as if the fork's side won."""
        store, before, parent = self.store, self.base, self.target
        steps = []
        for place, layer in enumerate(self.layers):
            merged = merge(store, before, layer.commit, parent)
            fates: dict[str, Fate] = dict.fromkeys(merged.conflicts, "resolved")
            if place in resolved:
                merged = Merge(resolved[place], {})
            else:
                merged = resolutions.recall(store, merged, self.memory)
                fates = {n: "conflict" if n in merged.conflicts else "remembered" for n in fates}
            files = outcomes(store, before, layer.commit, parent, merged.tree, fates)
            files = [self._blamed(each) if each.fate == "conflict" else each for each in files]
            forks = {name: stages.get(2) for name, stages in merged.conflicts.items()}
            tree = store.overlay(merged.tree, forks)
            commit = parent if tree == store.tree_of(parent) else layer.onto(store, tree, parent)
            steps.append(Step(layer, parent, commit, merged, files))
            if merged.conflicts and not forecast:
                break
            before, parent = layer.commit, commit
        return steps

    def _blamed(self, outcome: Outcome) -> Outcome:
        names = filter(None, (outcome.name, outcome.now))
        form = ("--no-merges", "--no-commit-header", "--abbrev=8", "--format=%h %s")
        log = self.history.text("rev-list", *form, f"{self.base}...{self.target}", "--", *names)
        return replace(outcome, commits=log.splitlines())
