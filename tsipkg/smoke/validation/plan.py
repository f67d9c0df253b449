"""From a matrix to the list of runs. All that can be refused is refused before one starts."""

import functools
import itertools
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tsipkg import cache
from tsipkg.bundle.manifest import Manifest, Packaged
from tsipkg.bundle.runtime import LAUNCHER
from tsipkg.errors import UsageError
from tsipkg.smoke.generation import CPU, GENERATORS, find_generator
from tsipkg.smoke.machine import Site
from tsipkg.smoke.places import where_for
from tsipkg.smoke.ssh import Remote
from tsipkg.smoke.validation.foreign import open_any_bundle
from tsipkg.smoke.validation.matrix import HERE, Bundle, Matrix, Model
from tsirt.errors import TsirtError
from tsirt.hub import resolve_model

OLLAMA = "ollama"
MAX_RUNS = 10_000

Current = Callable[[], Sequence[tuple[Packaged, Site]]]


@dataclass(frozen=True, eq=False)
class Subject:
    """One program of one bundle on one host, or a server that is running already."""

    name: str
    program: str
    devices: tuple[str, ...]
    packaged: Packaged | None = None
    host: str | None = None
    url: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    site: Site = field(default_factory=Site)
    baseline: "Subject | None" = None

    @property
    def place(self) -> str:
        if self.packaged is None:
            return "server"
        emulated = where_for(self.packaged.manifest, self.host) == "emulated"
        return self.host or ("qemu" if emulated else HERE)

    @property
    def engine(self) -> str:
        """Programs of one engine are comparable in speed, whatever a release calls them."""
        name = posixpath.basename(self.program)
        return name if name in (LAUNCHER, OLLAMA) else "llama.cpp"


@dataclass(frozen=True, eq=False)
class Weights:
    """A model of the matrix, with its file on this machine if it has one."""

    name: str
    stated: Model
    file: Path | None


@dataclass(frozen=True)
class Case:
    model: Weights
    prompt: str
    repeats: int
    subject: Subject
    device: str

    @property
    def whole_prompt(self) -> str:
        return " ".join([self.prompt] * self.repeats)

    @property
    def board_file(self) -> str:
        """The model's path on the host, if it is there already."""
        usable = self.subject.host and self.subject.engine != OLLAMA
        return self.model.stated.board_file if usable else ""

    @property
    def served_name(self) -> str:
        """The model's name on the server, if it is there already."""
        subject = self.subject
        stocked = subject.url or "OLLAMA_MODELS" in subject.environment
        return self.model.stated.ollama if stocked else ""

    @property
    def title(self) -> str:
        subject, device = self.subject, "CPU" if self.device == CPU else self.device
        swept = f" ×{self.repeats}" if self.repeats > 1 else ""
        return f"{self.model.name}{swept} / {subject.name} ({subject.place}) / {device}"


def device_name(name: str) -> str:
    return CPU if name.lower() in (CPU, "cpu") else name


def plan(
    matrix: Matrix,
    current: Current,
    baseline: Path | None = None,
) -> list[Case]:
    """The runs, in the order of the report. `matrix` is as `load_matrix` gives it.

    `current` is called only if a bundle has no archive of its own.
    """
    old = open_any_bundle(baseline) if baseline else None
    subjects = list(_subjects(matrix, functools.cache(current)))
    if old:
        subjects = _against_archive([s for s in subjects if s.name != matrix.baseline], old)
    elif matrix.baseline:
        subjects = _against_named(subjects, matrix.baseline)
    models = [_weights(name, stated) for name, stated in matrix.models.items()]
    axes = (models, dict.fromkeys(matrix.prompts), sorted(set(matrix.sweep)))
    count = len(axes[0]) * len(axes[1]) * len(axes[2]) * sum(len(s.devices) for s in subjects)
    if count > MAX_RUNS:
        raise UsageError(
            f"the matrix has {count:,} runs, past the limit of {MAX_RUNS:,}", "Split it."
        )
    cases = [
        Case(model, prompt, repeats, subject, device)
        for model, prompt, repeats in itertools.product(*axes)
        for subject in subjects
        for device in subject.devices
    ]
    for case in cases:
        if not (case.model.file or case.board_file or case.served_name):
            raise UsageError(
                f"{case.title} has no way to find its model", "Give the model a 'file'."
            )
    return cases


def _weights(name: str, stated: str | Model) -> Weights:
    assert isinstance(stated, Model)
    if not stated.file:
        return Weights(name, stated, None)
    try:
        file = resolve_model(stated.file, cache.area("models"))
    except TsirtError as error:
        raise UsageError(f"the model '{name}': {error}") from error
    return Weights(name, stated, file.absolute())


def _devices(*choices: Sequence[str]) -> tuple[str, ...]:
    named = map(device_name, [CPU, *next(filter(None, choices), ())])
    return tuple({name.lower(): name for name in named}.values())


def _subjects(matrix: Matrix, current: Current) -> Iterator[Subject]:
    arch_of = functools.cache(lambda host: Remote(host).arch())
    for name, bundle in matrix.bundles.items():
        assert isinstance(bundle, Bundle)
        archives = [(open_any_bundle(bundle.archive), Site())] if bundle.archive else current()
        for host in dict.fromkeys(bundle.hosts or matrix.hosts):
            fitting = [a for a in archives if host == HERE or a[0].manifest.arch == arch_of(host)]
            if not fitting:
                raise UsageError(
                    f"{host} is {arch_of(host)}, and the bundle '{name}' is not",
                    "Give each bundle the 'hosts' that can run it.",
                )
            for packaged, site in fitting:
                manifest = packaged.manifest
                build = "-".join(filter(None, (manifest.target, manifest.flavour)))
                yield Subject(
                    f"{name}-{build}" if len(archives) > 1 else name,
                    bundle.program or _program(packaged),
                    _devices(bundle.devices, matrix.devices, manifest.smoke.devices),
                    packaged,
                    None if host == HERE else host,
                    environment=bundle.environment,
                    site=Site(bundle.libraries + site.library_folders, site.sysroot),
                )
    for name, url in matrix.servers.items():
        yield Subject(name, OLLAMA, _devices(matrix.devices), url=url.rstrip("/"))


def program_names(manifest: Manifest) -> set[str]:
    return {*map(posixpath.basename, manifest.programs), *([LAUNCHER] * manifest.runtime)}


def _program(packaged: Packaged) -> str:
    shipped = program_names(packaged.manifest)
    others = (name for name in (OLLAMA, LAUNCHER) if name in shipped)
    if program := find_generator(packaged.manifest) or next(others, None):
        return program
    raise UsageError(
        f"it has no {', '.join(GENERATORS)}, {OLLAMA} or {LAUNCHER} to run a model with",
        "Ship one, or name a program with llama.cpp's flags as the bundle's 'program' in a matrix.",
        file=packaged.archive,
    )


def _against_archive(subjects: list[Subject], old: Packaged) -> list[Subject]:
    """The old archive runs wherever, and however, a new one for its processor does."""
    paired: list[Subject] = []
    shipped = program_names(old.manifest)
    for subject in subjects:
        if subject.packaged and subject.packaged.manifest.arch == old.manifest.arch:
            program = subject.program if subject.program in shipped else _program(old)
            before = replace(subject, name="baseline", program=program, packaged=old)
            twins = (each for each in paired if _setting(each) == _setting(before))
            if not (twin := next(twins, None)):
                paired.append(before)
            subject = replace(subject, baseline=twin or before)
        paired.append(subject)
    if not any(subject.baseline for subject in paired):
        raise UsageError(
            f"it is for {old.manifest.arch}, and no bundle of this validation is",
            "Give the old archive of the same target.",
            file=old.archive,
        )
    return paired


def _setting(subject: Subject) -> tuple[object, ...]:
    return subject.name, subject.program, subject.devices, subject.host, subject.environment


def _against_named(subjects: list[Subject], name: str) -> list[Subject]:
    baselines = [subject for subject in subjects if subject.name == name]
    if not baselines:
        raise UsageError(
            f"the baseline '{name}' stands for several archives",
            "Give it an 'archive', or choose one with --target.",
        )
    others = [
        replace(subject, baseline=max(baselines, key=lambda old: old.place == subject.place))
        for subject in subjects
        if subject not in baselines
    ]
    return [*baselines, *others]
