"""Which versions are prereleases, and which of two is the later."""

import re

_STAGES = ("dev|nightly", r"alpha|(?<=\d)a(?=\d)", r"beta|(?<=\d)b(?=\d)", "pre|preview", "rc")
_COMMIT = re.compile(r"(?=.*[a-f])[0-9a-f]{7,64}")
_BUILT_FROM = re.compile(r"[-.+]g[0-9a-f]+$")


def _stage(version: str) -> int:
    text = _BUILT_FROM.sub("", version.lower())
    for place, words in enumerate(() if _COMMIT.fullmatch(text) else _STAGES):
        if re.search(rf"(?<![a-z])(?:{words})(?![a-z])", text):
            return place
    return len(_STAGES)


def is_prerelease(version: str) -> bool:
    return _stage(version) < len(_STAGES)


def _order(version: str) -> tuple[list[int], int, list[int]] | None:
    match = re.match(r"v?(\d+(?:\.\d+)*)(.*)", _BUILT_FROM.sub("", version))
    if not match or _COMMIT.fullmatch(version):
        return None
    release, later = ([int(n) for n in re.findall(r"\d+", part)] for part in match.groups())
    return release, _stage(version), later


def is_later(version: str, than: str) -> bool:
    """1.0-beta2, 1.0-rc1, 1.0, 1.0+3.gabc and 1.0.1 are in order. A commit id has none."""
    one, other = _order(version), _order(than)
    return bool(one and other and one > other)
