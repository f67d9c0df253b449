"""What an archive, and the folder in it, are called."""

import dataclasses
import itertools
from pathlib import Path

import msgspec

from tsipkg.errors import UsageError, nearest
from tsipkg.recipe.configuration import Configuration, expand
from tsipkg.recipe.schema.build import Name

ENDINGS = (".tar.gz", ".tgz", ".tz")
_DEFAULT_NAMES = {
    "flat": "${name}-${version}-${arch}${flavour}.tar.gz",
    "service": "${name}-${machine}-release${flavour}.tar.gz",
}
_DEFAULT_ROOTS = {"flat": "${name}", "service": "${name}-${machine}-release"}


def _fill(text: str, configuration: Configuration) -> str:
    machine = configuration.target.arch.replace("aarch64", "arm64")
    return expand(text, configuration.variables | {"machine": machine})


def _template(configuration: Configuration) -> str:
    bundle = configuration.recipe.bundle
    stated = bundle.names.get(bundle.layout, {})
    if isinstance(stated, str):
        return stated
    return stated.get(configuration.target_name, _DEFAULT_NAMES[bundle.layout])


def root_name(configuration: Configuration) -> str:
    bundle = configuration.recipe.bundle
    root = _fill(bundle.root or _DEFAULT_ROOTS[bundle.layout], configuration)
    try:
        return msgspec.convert(root, Name)
    except msgspec.ValidationError:
        raise UsageError(
            f"the folder in the archive cannot be called '{root}'",
            "Give `bundle.root` a name of letters, digits and . _ + - only.",
        ) from None


def archive_path(configuration: Configuration) -> Path:
    """Where `package` writes this build. It is an error if another build would go there too."""
    recipe = configuration.recipe
    for stated in recipe.bundle.names.values():
        for target in () if isinstance(stated, str) else stated:
            check_target(target, configuration, "bundle.names")
    name = _fill(_template(configuration), configuration)
    plain = name.isprintable() and not {"/", "\\"} & set(name) and name[:1].isalnum()
    if not (plain and name.endswith(ENDINGS) and len(name.encode()) <= 200):
        raise UsageError(
            f"the archive cannot be called '{name}'",
            f"Give `bundle.names` a file name that ends in one of {', '.join(ENDINGS)}.",
        )
    # Another set of switches can give this name only if one of them is spelt out in it.
    switches = {(), configuration.switches, *((each,) for each in recipe.switches if each in name)}
    cells = recipe.targets, recipe.modes or [""], recipe.variants or [""], sorted(switches)
    for target, mode, variant, switched in itertools.product(*cells):
        other = dataclasses.replace(
            configuration, target_name=target, mode=mode, variant=variant, switches=switched
        )
        if (
            _described(other) != _described(configuration)
            and _fill(_template(other), other) == name
        ):
            raise UsageError(
                f"two builds would both be dist/{name}: "
                f"{_described(configuration)}; and {_described(other)}",
                "Put ${target} and ${flavour} into `bundle.names`, or rename one of the two.",
            )
    return configuration.project.dist / name


def _described(configuration: Configuration) -> str:
    chosen = [
        ("target", configuration.target_name),
        ("mode", configuration.mode),
        ("variant", configuration.variant),
        *(("switch", switch) for switch in configuration.switches),
    ]
    return " ".join(f"--{option} {value}" for option, value in chosen if value)


def check_target(name: str, configuration: Configuration, where: str) -> None:
    """The two usual targets may be named by a base recipe after an heir has dropped one."""
    targets = configuration.recipe.targets
    if name not in (*targets, "posix", "fpga"):
        raise UsageError(f"`{where}` names '{name}', which is no target", nearest(name, targets))
