"""Every task and tsirt command at a usual size and at ten times that.

`lock` and `schema` are left out, as they read nothing that grows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from benchmarks import model_sizes, task_sizes
from benchmarks.lab import TSIPKG, TSIRT, Lab, Sample
from benchmarks.results import STEP, Growth, growth, median_sample
from tsipkg import files


@dataclass(frozen=True)
class Case:
    run: Callable[[Lab, int], task_sizes.Timings]
    usual: int
    tiny: int
    unit: str


CASES = {
    "tree": Case(task_sizes.tree, 1000, 4, "source files"),
    "bundle-bytes": Case(task_sizes.bundle_bytes, 20_000, 20, "kB in the bundle"),
    "bundle-files": Case(task_sizes.bundle_files, 500, 4, "files in the bundle"),
    "patch": Case(task_sizes.patch, 100, 2, "patched files"),
    # A set of blobs holds at most 256.
    "kernels": Case(task_sizes.kernels, 25, 1, "kernels"),
    "matrix": Case(task_sizes.matrix, 2, 1, "prompts"),
    "log": Case(task_sizes.log, 40_000, 500, "lines"),
    "vocabulary": Case(model_sizes.vocabulary, 26_000, 100, "tokens of vocabulary"),
    "layers": Case(model_sizes.layers, 12, 1, "layers"),
    "context": Case(model_sizes.context, 1024, 8, "tokens of context"),
    "text": Case(model_sizes.text, 200, 1, "kB of text"),
}


def _once(lab: Lab, case: Case, size: int) -> dict[str, Sample]:
    own = replace(lab, scratch=lab.folder("case"))
    timings = dict(case.run(own, size))
    files.remove(own.scratch)
    return timings


def measure(lab: Lab, name: str) -> list[Growth]:
    case = CASES[name]
    size = case.tiny if lab.tiny else case.usual
    sides = (partial(_once, lab, case, each) for each in (size, size * STEP))
    usual, large = lab.in_turns(*sides, runs=1, warm_up=False)
    program = TSIRT if case.run.__module__ == model_sizes.__name__ else TSIPKG
    idle = median_sample([lab.timed(program, "--help") for _ in range(3)])
    return [
        growth(
            *(command, f"{size:,} {case.unit}", idle),
            *(median_sample([timings[command] for timings in side]) for side in (usual, large)),
        )
        for command in usual[0]
    ]
