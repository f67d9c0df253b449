"""Text in and out of a model: tokenizers, chat templates and sampling."""

from tsirt.text.tokenizer import Tokenizer, load_tokenizer

__all__ = ["Tokenizer", "load_tokenizer"]
