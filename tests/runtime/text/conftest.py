import pytest

from tsirt.hub import resolve_model
from tsirt.tiny import write_tiny_model


@pytest.fixture(scope="session")
def smollm2():
    return resolve_model("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("models") / "tiny.gguf")
