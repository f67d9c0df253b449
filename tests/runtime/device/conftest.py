from pathlib import Path

import pytest

from tsipkg.build.kernels import write_blobs
from tsirt.device.blob import read_blobs
from tsirt.device.settings import VARIABLE


@pytest.fixture(scope="session")
def recipes():
    return Path(__file__).resolve().parents[3] / "recipes"


@pytest.fixture(scope="session")
def blob_folder(recipes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / "blobs"
    write_blobs(recipes / "kernels.yaml", "posix", folder)
    return folder


@pytest.fixture(scope="session")
def blobs(blob_folder):
    return read_blobs(blob_folder)


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    monkeypatch.delenv(VARIABLE, raising=False)
    monkeypatch.chdir(tmp_path)
