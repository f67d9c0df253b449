import os

import pytest


@pytest.fixture(autouse=True)
def _nobody(tmp_path_factory, monkeypatch):
    """A user with no git settings at all, not even a name."""
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    for name in ("XDG_CONFIG_HOME", "SOURCE_DATE_EPOCH", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("TSIPKG_CACHE_DIR", str(home / "cache"))
