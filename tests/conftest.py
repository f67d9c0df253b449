"""Fixtures that every test folder shares."""

import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # A background job or nohup starts with these ignored, and the tests' children would inherit it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also use real models, peers and servers")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def shared():
    """The folder of real logs and vocabularies that may lie beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(scope="session")
def tool():
    """`tool("llama-cpp")` is the prefix of the locked packages of `tests/peers/llama-cpp.yaml`.

    After adding such a file, write its lock: `./inv lock --profile tests/peers/NAME.yaml`.
    """
    from tsipkg.toolchain.environments import install, locked
    from tsipkg.toolchain.profiles import load_profile

    def prefix(name):
        peer = ROOT / "tests" / "peers" / f"{name}.yaml"
        profile = load_profile(str(peer) if peer.exists() else name)
        if locked(profile) is None:
            pytest.skip(f"{name} has no lock for this kind of host")
        return install(profile)

    return prefix
