"""Hugging Face models of the Llama family as GGUF, without torch."""

from tsirt.convert.writer import check_config, convert

__all__ = ["check_config", "convert"]
