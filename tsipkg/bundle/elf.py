"""What the dynamic loader would learn from an ELF file. Nothing here changes or runs one."""

import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tsipkg.digests import Digests

MAGIC = b"\x7fELF"
# Each is some fifty times what the largest real programs have.
MAX_HEADERS, MAX_TAGS, MAX_VERSIONS, MAX_NAME_BYTES = 4096, 8192, 8192, 1 << 16
_WEAK_VERSION = 2


class Need(msgspec.Struct, frozen=True, array_like=True):
    """A version that a library must define; `index` marks the symbols that ask for it."""

    library: str
    version: str
    index: int


class Elf(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    machine: str = ""
    damage: str = ""
    """Why the file could not be read, if so."""
    program: bool = False
    loader: str = ""
    soname: str = ""
    needed: tuple[str, ...] = ()
    run_path: tuple[str, ...] = ()
    inherited: bool = False
    """The run path is a DT_RPATH, which serves the libraries that the file loads as well."""
    needs: tuple[Need, ...] = ()
    versions: tuple[str, ...] = ()
    """Those that it defines."""
    calls_dlopen: bool = False
    strippable: bool = False
    go_modules: tuple[tuple[str, str], ...] = ()
    """The path and version of each module that Go linked in."""


class Symbol(NamedTuple):
    name: str
    exported: bool
    version_index: int


class _Damaged(Exception):
    pass


class _Image:
    """The dynamic tables, found as the loader finds them: a file may have no section headers."""

    def __init__(self, elf: Any) -> None:
        self.elf = elf
        if max(elf.num_segments(), elf.num_sections() if self.loadable else 0) > MAX_HEADERS:
            raise _Damaged(f"it has more than {MAX_HEADERS} segments or sections")
        self.segments = list(elf.iter_segments())
        if any(s["p_offset"] + s["p_filesz"] > elf.stream_len for s in self.of_type("PT_LOAD")):
            raise _Damaged("it is cut short")
        self.dynamic: Any = next(iter(self.of_type("PT_DYNAMIC")), None)
        self.tags: list[tuple[str, int]] = []
        if self.dynamic:
            step, start = elf.structs.Elf_Dyn.sizeof(), self.dynamic["p_offset"]
            for offset in range(start, start + self.dynamic["p_filesz"], step)[:MAX_TAGS]:
                tag = self.parse("Elf_Dyn", offset)
                if tag.d_tag == "DT_NULL":
                    break
                self.tags.append((tag.d_tag, tag.d_val))
        self.value = dict(self.tags)
        self.strings = self.table("DT_STRTAB", self.value.get("DT_STRSZ", 0))
        self._text_left = 4 * len(self.strings) + MAX_NAME_BYTES

    @property
    def loadable(self) -> bool:
        return self.elf["e_type"] in ("ET_EXEC", "ET_DYN")

    def of_type(self, kind: str) -> list[Any]:
        return [each for each in self.segments if each["p_type"] == kind and each["p_filesz"]]

    def parse(self, structure: str, offset: int) -> Any:
        self.elf.stream.seek(offset)
        return getattr(self.elf.structs, structure).parse_stream(self.elf.stream)

    def offset(self, tag: str) -> int:
        return int(next(self.elf.address_offsets(self.value[tag])))

    def table(self, tag: str, size: int) -> bytes:
        if tag not in self.value:
            return b""
        self.elf.stream.seek(self.offset(tag))
        return bytes(self.elf.stream.read(min(size, self.elf.stream_len)))

    def text(self, start: int) -> str:
        end = self.strings.index(0, start, start + MAX_NAME_BYTES)
        self._text_left -= end - start
        if self._text_left < 0:
            raise _Damaged("its names overlap far more than a linker makes them")
        return self.strings[start:end].decode(errors="replace")

    def texts(self, wanted: str) -> tuple[str, ...]:
        return tuple(self.text(value) for tag, value in self.tags if tag == wanted)

    def chain(self, structure: str, offset: int, link: str) -> Iterator[tuple[int, Any]]:
        while True:
            item = self.parse(structure, offset)
            yield offset, item
            if not item[link]:
                return
            offset += item[link]

    def needs(self) -> Iterator[Need]:
        if "DT_VERNEED" in self.value:
            for at, file in self.chain("Elf_Verneed", self.offset("DT_VERNEED"), "vn_next"):
                library = self.text(file.vn_file)
                for _, need in self.chain("Elf_Vernaux", at + file.vn_aux, "vna_next"):
                    weak = need.vna_flags & _WEAK_VERSION
                    yield Need(library, "" if weak else self.text(need.vna_name), need.vna_other)

    def versions(self) -> Iterator[str]:
        if "DT_VERDEF" in self.value:
            for at, version in self.chain("Elf_Verdef", self.offset("DT_VERDEF"), "vd_next"):
                yield self.text(self.parse("Elf_Verdaux", at + version.vd_aux).vda_name)


@contextmanager
def _opened(path: Path) -> Iterator[_Image]:
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        try:
            yield _Image(ELFFile(file))
        except _Damaged:
            raise
        except Exception as error:  # pyelftools lets a dozen kinds escape from a malformed file.
            raise _Damaged("it is cut short, or its tables are malformed") from error


def _machine(elf: Any) -> str:
    name = str(elf["e_machine"]).removeprefix("EM_").lower()
    usual = elf.elfclass == 64 and elf.little_endian
    return name if usual else f"{name} ({elf.elfclass}-bit, {'LE' if elf.little_endian else 'BE'})"


def _go_modules(section: Any) -> tuple[tuple[str, str], ...]:
    """The section holds the lines that `go version -m` prints; `=>` replaces the line before."""
    if section is None:
        return ()
    section.stream.seek(section["sh_offset"])
    text = section.stream.read(min(section["sh_size"], 1 << 20)).decode("ascii", "replace")
    return tuple(re.findall(r"(?m)^(?:dep|=>)\t(\S+)\t(v\S+)\t.*$(?!\n=>)", text))


def read_elf(path: Path) -> Elf | None:
    """None if the file is not ELF."""
    with path.open("rb") as file:
        if file.read(4) != MAGIC:
            return None
    try:
        with _opened(path) as image:
            elf = image.elf
            if not image.loadable:
                return Elf(machine=_machine(elf))
            loader = "".join(each.get_interp_name() for each in image.of_type("PT_INTERP")[:1])
            soname = "".join(image.texts("DT_SONAME")[:1])
            run_path = image.texts("DT_RUNPATH") or image.texts("DT_RPATH")
            static_pie = bool(image.value.get("DT_FLAGS_1", 0) & 0x08000000)
            sections = {section.name: section for section in elf.iter_sections()}
            return Elf(
                machine=_machine(elf),
                program=elf["e_type"] == "ET_EXEC" or static_pie or bool(loader and not soname),
                loader=loader,
                soname=soname,
                needed=image.texts("DT_NEEDED"),
                run_path=tuple(entry for text in run_path for entry in text.split(":")),
                inherited=bool(run_path) and "DT_RUNPATH" not in image.value,
                needs=tuple(n for n in itertools.islice(image.needs(), MAX_VERSIONS) if n.version),
                versions=tuple(itertools.islice(image.versions(), MAX_VERSIONS)),
                calls_dlopen=b"dlopen\0" in image.strings,
                strippable=".symtab" in sections or ".debug_info" in sections,
                go_modules=_go_modules(sections.get(".go.buildinfo")),
            )
    except _Damaged as damage:
        return Elf(damage=str(damage))


class ElfReader:
    """`read_elf`, remembered by content. `used` is what is worth passing to the next one."""

    def __init__(self, digests: Digests, known: dict[str, Elf | None]) -> None:
        self.digests, self._known = digests, known
        self.used: dict[str, Elf | None] = {}

    def read(self, path: Path, digest: str = "") -> Elf | None:
        digest = digest or self.digests.of(path)
        if digest not in self.used:
            self.used[digest] = self._known[digest] if digest in self._known else read_elf(path)
        return self.used[digest]


def read_symbols(path: Path) -> list[Symbol]:
    """The dynamic symbols, or none if they cannot be read.

    The table is unpacked in one go: pyelftools takes a second for each ten thousand.
    """
    try:
        with _opened(path) as image:
            if "DT_SYMTAB" not in image.value:
                return []
            section = next(image.elf.iter_sections("SHT_DYNSYM"), None)
            count = (section or image.dynamic).num_symbols()
            order = "<" if image.elf.little_endian else ">"
            row = struct.Struct(order + ("IBxH16x" if image.elf.elfclass == 64 else "I8xBxH"))
            rows = row.iter_unpack(image.table("DT_SYMTAB", count * row.size))
            marks = struct.iter_unpack(f"{order}H", image.table("DT_VERSYM", count * 2))
            return [
                Symbol(image.text(name), bool(section_index and info >> 4), mark & 0x7FFF)
                for (name, info, section_index), (mark,) in zip(
                    rows, itertools.chain(marks, itertools.repeat((0,))), strict=False
                )
                if name
            ]
    except _Damaged:
        return []
