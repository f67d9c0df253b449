"""Telling a checkout's style of fork from its files, for `init`."""

import re
import shlex
from pathlib import Path

from tsipkg import progress
from tsipkg.source.fork import BASE_FILE, PATCH_FILE
from tsipkg.source.patch import read_patch, read_saved
from tsipkg.source.store import open_store

SYNC_FILE = "Makefile.sync"
PIN_VARIABLE = "FETCH_HEAD"


def recognise(root: Path) -> dict[str, object]:
    """The recipe's `source:` for `root`, with paths relative to it; empty if it is no fork."""
    if (root / BASE_FILE).is_file():
        patch = {"patch": PATCH_FILE} if (root / PATCH_FILE).is_file() else {}
        return {"base_file": BASE_FILE, **patch}
    if not (root / SYNC_FILE).is_file():
        return {}
    text = read_saved(root / SYNC_FILE).decode(errors="replace").replace("\r\n", "\n")
    text = text.replace("\\\n", " ")
    values = dict(re.findall(r"(?m)^(\w+)[ \t]*[:?]*=[ \t]*([^\s#]+)", text))
    if not {"UPSTREAM", "WORKDIR", PIN_VARIABLE} <= values.keys():
        return {}
    work = values["WORKDIR"].rstrip("/")
    folders = re.findall(r"\$\(wildcard (\S+)/\*\.patch\)", text)
    found = {
        "upstream": {
            "git": values["UPSTREAM"],
            "pin_file": SYNC_FILE,
            "pin_variable": PIN_VARIABLE,
        },
        "folder": work,
        **_patches(root, folders[0] if folders else str(Path(work).parent / "patches")),
        "copy": _copies(text, work),
    }
    return {name: value for name, value in found.items() if value}


def _patches(root: Path, folder: str) -> dict[str, str]:
    paths = sorted((root / folder).glob("*.patch"))
    series = [path for path in paths if path.name[0].isdigit()]
    diffs = [path for path in paths if path not in series]
    if not diffs:
        return {"series": folder} if (root / folder).is_dir() else {}
    patch = {"patch": f"{folder}/{diffs[0].name}"}
    for other in diffs[1:]:
        progress.warn(f"{other.name} is left out: a recipe takes one plain diff. Join them.")
    if not series:
        return patch
    with open_store() as store:
        in_series = {name for path in series for name in read_patch(path).names(store)}
        in_diff = set(read_patch(diffs[0]).names(store))
    # A diff that touches most of the series' files was made from it, and replaces it.
    if 2 * len(in_series & in_diff) > len(in_series):
        progress.note(f"{diffs[0].name} covers the numbered patches beside it, so it alone is used")
        return patch
    return {"series": folder, **patch}


def _copies(makefile: str, work: str) -> list[dict[str, object]]:
    copies: list[dict[str, object]] = []
    rule = r"(?m)^([^\s:=#]+):[ \t]*(\S*).*\n(?:\t.*\n)*?\t@?rsync (.*)"
    for target, first, command in re.findall(rule, makefile):
        for name, value in (("$@", target), ("$<", first), ("$(WORKDIR)", work)):
            command = command.replace(name, value)
        command = re.sub(
            r"\$\(addprefix ([^,]*),([^)]*)\)",
            lambda call: " ".join(call[1].strip() + word for word in call[2].split()),
            command,
        )
        words, rules, paths = iter(shlex.split(command)), [], []
        for word in words:
            option, _, value = word.partition("=")
            if option in ("-f", "--filter"):
                rules.append(value or next(words, ""))
            elif option in ("--include", "--exclude"):
                rules.append(f"{option[2:]} {value or next(words, '')}")
            elif not word.startswith("-"):
                paths.append(word)
        sources = [path[len(work) :] for path in paths[:-1] if path.startswith(f"{work}/")]
        folders = [path.strip("/") or "." for path in sources if path.endswith("/")]
        merged = [rule.split(None, 1)[1] for rule in rules if rule.startswith(("merge ", ". "))]
        if len(folders) != 1 or len(merged) > 1 or "$" in command:
            progress.warn(f"{SYNC_FILE} copies to {target} in an unusual way. Add it under 'copy'.")
            continue
        copy = {
            "folder": folders[0],
            "to": paths[-1].rstrip("/"),
            "filter": merged[0] if merged else None,
            "rules": [rule for rule in rules if not rule.startswith(("merge ", ". "))]
            + ([] if "--delete" in command else ["protect *"]),
            "also": [path.lstrip("/") for path in sources if not path.endswith("/")],
        }
        copies.append({name: value for name, value in copy.items() if value})
    return copies
