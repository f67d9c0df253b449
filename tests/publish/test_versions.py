import itertools

from tsipkg.publish.versions import is_later, is_prerelease

EARLY = ["1.0.dev4", "1.0a2", "1.0-beta2", "1.0b10", "1.0-RC1", "1.0-rc1+2.gabc", "1.0~rc2"]
RELEASED = ["1.0", "1.0-tsi1", "1.0-3-g1a2b3c4", "1.0+12.g9a1", "1.0.1", "v1.10"]


def test_versions_are_in_order():
    for earlier, later in itertools.combinations(EARLY + RELEASED, 2):
        assert is_later(later, earlier) and not is_later(earlier, later)
    assert list(filter(is_prerelease, EARLY + RELEASED)) == EARLY


def test_a_commit_id_is_neither_later_nor_a_prerelease():
    assert not is_later("9f3a2b1", "1c0ffee") and not is_later("9f3a2b1", "1.0")
    assert not is_prerelease("9f3a2b1") and not is_prerelease("0.0.0+g9f3a2b1")
