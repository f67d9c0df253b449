"""Loads a GGUF model and runs it on the CPU or the simulated device."""

from tsirt.engine.context import Context
from tsirt.engine.model import Model, load_model

__all__ = ["Context", "Model", "load_model"]
