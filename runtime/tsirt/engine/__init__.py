"""Loads a GGUF model and runs it on the CPU or the simulated device."""
