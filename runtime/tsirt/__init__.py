"""A pure-Python GGUF inference runtime with a simulated Tsavorite backend."""
