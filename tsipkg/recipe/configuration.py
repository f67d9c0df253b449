"""One cell of the build matrix: a target, a mode, a variant and switches."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tsipkg import process
from tsipkg.errors import UsageError, nearest
from tsipkg.recipe.project import Project
from tsipkg.recipe.schema import Recipe
from tsipkg.recipe.schema.build import CMakeStep, Profile, Settings, Step, Target, Version


@dataclass(frozen=True)
class Configuration:
    """`mode` and `variant` are empty where the recipe has none."""

    project: Project
    version: str
    target_name: str
    mode: str = ""
    variant: str = ""
    switches: tuple[str, ...] = ()

    @property
    def recipe(self) -> Recipe:
        return self.project.recipe

    @property
    def target(self) -> Target:
        return self.recipe.targets[self.target_name]

    @property
    def flavour(self) -> str:
        """What differs from the default build, as a suffix such as `-debug-tmu-only`."""
        chosen = ((self.mode, self.recipe.modes), (self.variant, self.recipe.variants))
        unusual = [name for name, known in chosen if name != next(iter(known), "")]
        return "".join(f"-{name}" for name in (*unusual, *self.switches))

    @property
    def label(self) -> str:
        return self.target_name + self.flavour

    @property
    def folder(self) -> Path:
        """Its own work folder. Stages keep their state here, and their logs in `logs/`."""
        return self.project.work / "build" / self.recipe.name / self.label

    @property
    def steps(self) -> dict[str, Step]:
        """The recipe's steps as this target runs them."""
        steps: dict[str, Step] = {}
        for name, step in self.recipe.steps.items():
            if not isinstance(step, CMakeStep):
                steps[name] = step
            elif ship := step.ship + step.ship_on.get(self.target_name, ()):
                steps[name] = msgspec.structs.replace(step, ship=ship, ship_on={})
        return steps

    def settings(self, with_sdk: bool = False) -> Settings:
        """Everything that applies to this build, with its variables not yet filled in."""
        recipe = self.recipe
        profiles = [recipe.modes.get(self.mode), recipe.variants.get(self.variant)]
        profiles += [recipe.switches[name] for name in self.switches]

        def both(profile: Profile | None) -> list[Settings]:
            return [profile, profile.targets.get(self.target_name, Settings())] if profile else []

        layers = [*both(recipe.sdk if with_sdk else None), recipe, self.target]
        layers += [layer for profile in profiles for layer in both(profile)]
        return Settings(
            defines={name: value for layer in layers for name, value in layer.defines.items()},
            options={name: value for layer in layers for name, value in layer.options.items()},
            flags=tuple(flag for layer in layers for flag in layer.flags),
            link_flags=tuple(flag for layer in layers for flag in layer.link_flags),
            environment={k: value for layer in layers for k, value in layer.environment.items()},
        )

    @property
    def variables(self) -> dict[str, str]:
        """What `${...}` may name in any recipe text. Later stages add their folders."""
        return {
            "name": self.recipe.name,
            "version": self.version,
            "target": self.target_name,
            "arch": self.target.arch,
            "mode": self.mode,
            "variant": self.variant,
            "flavour": self.flavour,
            "root": str(self.project.root),
        }


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fill in each `${name}`. `$${name}` stays as `${name}`, and any other `$` as it is."""

    def value(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in variables:
            raise UsageError(
                f"the recipe's '{text}' uses an unknown variable, {match[0]}",
                nearest(match[2], variables),
            )
        return variables[match[2]]

    return re.sub(r"(\$?)\$\{(\w+)\}", value, text)


def release_version(project: Project, chosen: str | None) -> str:
    """From `--version`, the recipe or the git tag, in that order."""
    if chosen is not None:
        try:
            msgspec.convert(chosen, Version)
        except msgspec.ValidationError:
            raise UsageError(
                f"--version cannot be '{chosen}'", "Use letters, digits and . _ + ~ - only."
            ) from None
        return chosen
    if project.recipe.version:
        return project.recipe.version
    describe = ["git", "describe", "--tags", "--always", "--abbrev=10", "--long"]
    described = process.output(describe, cwd=project.root, check=False)
    tagged = re.fullmatch(r"(?:v(?=\d))?(.+)-(\d+)-g(\w+)", described)
    if not tagged:
        return f"0.0.0+g{described}" if described else "0.0.0"
    tag = re.sub(r"[^\w.+-]", "-", tagged[1])
    return tag if tagged[2] == "0" else f"{tag}+{tagged[2]}.g{tagged[3]}"


def _choose(option: str, values: Sequence[str], known: Collection[str]) -> list[str]:
    by_lower = {name.lower(): name for name in known}
    chosen = set()
    for word in (word.strip() for value in values for word in value.split(",")):
        if word.lower() in by_lower:
            chosen.add(by_lower[word.lower()])
        elif word.lower() == "all":
            chosen.update(known)
        else:
            raise UsageError(f"the recipe has no {option} '{word}'", nearest(word, known))
    return [name for name in known if name in chosen]


def select(
    project: Project,
    targets: Sequence[str] = (),
    modes: Sequence[str] = (),
    variants: Sequence[str] = (),
    switches: Sequence[str] = (),
    version: str | None = None,
) -> list[Configuration]:
    """Every combination asked for. Each value may be a comma-separated list, or `all`."""
    recipe = project.recipe
    matrix = itertools.product(
        _choose("target", targets, recipe.targets) or recipe.targets,
        _choose("mode", modes, recipe.modes) or [next(iter(recipe.modes), "")],
        _choose("variant", variants, recipe.variants) or [next(iter(recipe.variants), "")],
    )
    switched = tuple(_choose("switch", switches, recipe.switches))
    version = release_version(project, version)
    return [Configuration(project, version, *cell, switched) for cell in matrix]
