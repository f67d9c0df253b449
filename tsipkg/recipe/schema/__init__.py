"""What a recipe may say. The docstrings become docs/recipes.md and the editors' JSON Schema."""

from tsipkg.errors import nearest
from tsipkg.recipe.schema.build import (
    Blobs,
    CMakeStep,
    Name,
    Profile,
    Settings,
    Step,
    Target,
    Version,
)
from tsipkg.recipe.schema.bundle import Bundle
from tsipkg.recipe.schema.sdk import Sdk
from tsipkg.recipe.schema.smoke import Smoke
from tsipkg.recipe.schema.source import Source


class Recipe(Settings, frozen=True, kw_only=True):
    """A recipe. Its own defines, options and flags apply to every build."""

    extends: str | tuple[str, ...] = ()
    """Shipped recipes by name, or files by path, that this one adds to."""
    name: Name
    """Names the archive and the folder in it."""
    version: Version | None = None
    """The release's version. `--version` overrides it; without either it is the git tag."""
    source: Source = Source()
    """Where the sources and their patch come from."""
    source_prefix: str = "/usr/src/${name}"
    """The path that binaries record in place of the source folder."""
    targets: dict[Name, Target]
    """The machines to build for."""
    modes: dict[Name, Profile] = {}
    """Choices for `--mode`. The first is the default."""
    variants: dict[Name, Profile] = {}
    """Choices for `--variant`. The first is the default."""
    switches: dict[Name, Profile] = {}
    """Choices for `--switch`. All are off by default."""
    sdk: Sdk | None = None
    """How to find the vendor's SDK. It is used if `blobs.kind` is `sdk` or a variable names it."""
    blobs: Blobs | None = None
    """The device's kernels, if the release has any."""
    steps: dict[Name, Step] = {}
    """Build steps, run in order."""
    bundle: Bundle = Bundle()
    """What the archive holds."""
    smoke: Smoke = Smoke()
    """What is run from the unpacked archive."""

    def __post_init__(self) -> None:
        if not self.targets:
            raise ValueError("there is no target. Add one, or start with 'extends: linux'.")
        profiles = (*self.modes.values(), *self.variants.values(), *self.switches.values())
        named = {name for profile in profiles for name in profile.targets}
        named.update(*(s.ship_on for s in self.steps.values() if isinstance(s, CMakeStep)))
        named.update(*(check.targets for check in self.smoke.checks.values()))
        # A base recipe may name the two usual targets after its heir has dropped one.
        for name in sorted(named - {*self.targets, "posix", "fpga"}):
            raise ValueError(f"'{name}' is no target. {nearest(name, self.targets)}")
        if self.blobs and self.blobs.kind == "sdk" and not (self.sdk and self.sdk.generator):
            raise ValueError("blobs of kind 'sdk' need a generator. Try 'extends: tsavorite'.")
