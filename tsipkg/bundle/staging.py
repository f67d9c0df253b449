"""Which file goes where in a bundle. Nothing is copied: the result is a table of paths."""

import codecs
import glob
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tsipkg.build.record import Built
from tsipkg.bundle.elf import ElfReader
from tsipkg.bundle.manifest import MANIFEST_FILE
from tsipkg.bundle.names import check_target
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.configuration import expand
from tsipkg.recipe.schema.bundle import File
from tsipkg.tarball.contents import Entry, folders_of, follow

BLOBS = "blobs"
Origin = Literal["built", "prebuilt", "toolchain", "blob", "runtime", "generated"]


@dataclass(frozen=True)
class Item:
    """A file, by its path or its bytes; or else a symbolic link."""

    origin: Origin
    content: Path | bytes = b""
    link: str = ""
    executable: bool = False

    def __str__(self) -> str:
        if self.link:
            return f"a link to {self.link}"
        return str(self.content) if isinstance(self.content, Path) else "a file that tsipkg writes"


def is_library(name: str) -> bool:
    return bool(re.search(r"\.so(\.\d[\w.-]*)?$", name))


@dataclass
class Plan:
    """A bundle's items by path under its root. The root itself is empty text."""

    bin: str
    lib: str
    reader: ElfReader
    items: dict[str, Item] = field(default_factory=dict)
    settings: list[str] = field(default_factory=list)
    links: dict[str, Entry] = field(default_factory=dict)
    folders: set[str] = field(default_factory=lambda: {""})
    folders_with: dict[str, set[str]] = field(default_factory=dict)
    """For each file name, the folders that have it."""

    def add(self, path: str, item: Item) -> None:
        if path == MANIFEST_FILE or not path.isprintable():
            raise UsageError(f"a bundle cannot hold a file called {path!r}", "Rename it.")
        folder, _, name = path.rpartition("/")
        self.folders_with.setdefault(name, set()).add(folder)
        new = set() if folder in self.folders else folders_of([path])
        self.folders |= new
        for clash in (new & self.items.keys()) | ({path} & self.folders):
            raise UsageError(
                f"{clash} would be both a file and a folder in the bundle",
                "Give one of them another place with `to`; a folder there ends in /.",
            )
        there = self.items.setdefault(path, item)
        if there.link:
            self.links[path] = Entry(link=there.link)
        if there is not item and self._identity(there) != self._identity(item):
            raise UsageError(
                f"two files would both be {path} in the bundle: {there} and {item}",
                "Ship only one, or give the other another place with `to`.",
            )

    def _identity(self, item: Item) -> object:
        content = item.content
        return (
            self.reader.digests.of(content) if isinstance(content, Path) else item.link or content
        )

    def add_file(self, path: str, source: Path, origin: Origin) -> None:
        """If `source` is a chain of links, such as a SONAME's, all of it goes to one folder."""
        folder, name = posixpath.split(path)
        while name == source.name and source.is_symlink():
            source = source.parent / source.readlink()
            if source.name != name:
                self.add(posixpath.join(folder, name), Item(origin, link=source.name))
                name = source.name
        elf = self.reader.read(source)
        executable = bool(source.stat().st_mode & 0o100 or (elf and elf.program))
        self.add(posixpath.join(folder, name), Item(origin, source, executable=executable))

    def under(self, folder: str) -> dict[str, Item]:
        """The items below `folder`, by their path from it."""
        start = f"{folder}/"
        return {p.removeprefix(start): i for p, i in self.items.items() if p.startswith(start)}

    def real(self, path: str) -> str | None:
        """The path of the file that `path` leads to, if it leads to one."""
        end = follow(self.links, path)
        return end if end in self.items else None

    @property
    def programs(self) -> list[str]:
        near = [p for p in self.items if posixpath.dirname(p) == self.bin and not is_library(p)]
        return sorted(p for p in near if (end := self.real(p)) and self.items[end].executable)


def declared_files(built: Built, reader: ElfReader) -> Plan:
    """What the recipe names, without the libraries that those files need."""
    configuration = built.configuration
    bundle = configuration.recipe.bundle
    plan = Plan("bin", "lib", reader) if bundle.layout == "service" else Plan("", "", reader)
    _add_products(plan, built)
    for stated in bundle.files:
        file = File(source=stated) if isinstance(stated, Path) else stated
        for target in file.targets:
            check_target(target, configuration, "bundle.files")
        if not file.targets or configuration.target_name in file.targets:
            _add_stated(plan, file, built)
    if not plan.items:
        raise UsageError(
            f"the bundle for {configuration.target_name} would hold no program or library",
            "Name targets under `ship` in a step, or prebuilt files under `bundle.files`.",
        )
    if built.blobs:
        if foreign := plan.under(BLOBS):
            raise UsageError(
                f"{BLOBS}/{min(foreign)} would be mixed with the {built.blob_kind} blobs",
                "Ship either the recipe's `blobs` or prebuilt ones.",
            )
        for source in _walk(built.blobs):
            plan.add(f"{BLOBS}/{source.relative_to(built.blobs)}", Item("blob", source))
    # Of two with one name the later wins, so that a recipe can replace those of its base.
    found = [each for path in bundle.settings for each in _sources(path, built.variables)]
    for name, source in {source.name: source for source in found}.items():
        path = posixpath.join(plan.bin, name)
        stated_too = plan.items.pop(path, None)
        plan.links.pop(path, None)
        if stated_too and isinstance(stated_too.content, Path):
            source = stated_too.content
        plan.add(path, Item("prebuilt", _plain_lines(source)))
        plan.settings.append(path)
    return plan


def _add_products(plan: Plan, built: Built) -> None:
    shipped = {(built.out / name).resolve() for name in built.shipped}
    aliases = [
        name
        for name, digest in built.products.items()
        if digest.startswith("link:") and (built.out / name).resolve() in shipped
    ]
    for name in (*built.shipped, *aliases):
        if not (built.out / name).is_file():
            raise TsipkgError(f"the build left no {name} in {built.out}", "Run `tsipkg build`.")
        top, _, rest = name.partition("/")
        folder = {"bin": plan.bin, "lib": plan.lib}.get(top)
        path = name if folder is None else posixpath.join(folder, rest)
        plan.add_file(path, built.out / name, "built")


def _sources(stated: Path, variables: Mapping[str, str]) -> list[Path]:
    """What a path of the recipe names. A variable that is a folder replaces all before it."""
    path = Path(*(expand(part, variables) for part in stated.parts))
    # Only what does not exist as it stands is a pattern: a checkout may be called `a [1]`.
    base = next(each for each in (path, *path.parents) if os.path.lexists(each))
    pattern = str(path.relative_to(base))
    names = [""] if base == path else glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207
    if not names:
        raise UsageError(
            f"the recipe ships {path}, but there is no such file",
            "Make it first, or correct the path: it counts from the recipe's folder.",
        )
    return sorted(base / name for name in names)


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path) if path.name not in (".git", ".tsipkg") else ()
        else:
            yield path


def _require_file(source: Path) -> None:
    if not source.is_file():
        what = f"a link to {source.readlink()}, which is " if source.is_symlink() else ""
        raise UsageError(
            f"the recipe ships {source}, but that is {what}no plain file",
            "Mend it, or leave it out.",
        )


def _add_stated(plan: Plan, file: File, built: Built) -> None:
    to = expand(file.to, built.variables)
    if to.startswith("/") or ".." in to.split("/"):
        raise UsageError(f"`to: {to}` leads out of the bundle", "Give a path under its root.")
    sources = _sources(file.source, built.variables)
    is_pattern = any(c in file.source.name for c in "*?[") and sources[0].name != file.source.name
    into = to.endswith("/") or to == "." or (to and (is_pattern or len(sources) > 1))
    for source in sources:
        origin: Origin = "built" if source.is_relative_to(built.out) else "prebuilt"
        if not source.is_dir():
            _require_file(source)
        place = posixpath.join(to, source.name) if into else to or _usual_place(plan, source)
        if not source.is_dir():
            plan.add_file(posixpath.normpath(place), source, origin)
            continue
        for inner in _walk(source):
            path = posixpath.normpath(posixpath.join(place, inner.relative_to(source)))
            link = str(inner.readlink()) if inner.is_symlink() else ""
            aim = Path(os.path.normpath(inner.parent / link))
            if link and link[0] != "/" and aim.is_relative_to(source) and inner.exists():
                plan.add(path, Item(origin, link=link))
            else:
                _require_file(inner)
                plan.add_file(path, inner, origin)


def _usual_place(plan: Plan, source: Path) -> str:
    if source.is_dir():
        return source.name
    elf = plan.reader.read(source)
    if is_library(source.name) or (elf and elf.soname):
        return posixpath.join(plan.lib, source.name)
    runs = source.stat().st_mode & 0o100 or (elf and elf.program)
    return posixpath.join(plan.bin if runs else "", source.name)


def _plain_lines(source: Path) -> bytes:
    """A settings file as a board's simple readers want it, however an editor saved it."""
    _require_file(source)
    data = source.read_bytes().removeprefix(codecs.BOM_UTF8)
    if b"\0" in data:
        raise UsageError("this settings file is not UTF-8 text", "Save it as UTF-8.", file=source)
    return b"".join(line.rstrip() + b"\n" for line in data.splitlines())


def add_second_names(plan: Plan, device_folder: str | None) -> None:
    """A service has its libraries in bin/ too, where backends are sought, and blobs twice."""
    for name, item in plan.under(plan.lib).items():
        end = plan.real(f"{plan.lib}/{name}")
        if "/" not in name and end and f"{plan.bin}/{name}" not in plan.items:
            beside = "/" not in item.link
            plan.add(f"{plan.bin}/{name}", item if beside else plan.items[end])
    for name, item in plan.under(BLOBS).items() if device_folder else ():
        plan.add(f"{device_folder}/{BLOBS}/{name}", item)
