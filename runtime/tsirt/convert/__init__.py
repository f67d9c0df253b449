"""Hugging Face models of the Llama family as GGUF, without torch."""

from tsirt.convert.writer import convert

__all__ = ["convert"]
