"""Logs of llama.cpp, tsirt, Ollama and KoboldCpp, read into typed runs."""

from tsipkg.smoke.logs.reader import read_log, read_run, read_runs, without_alignment_warnings
from tsipkg.smoke.logs.run import ALIGNMENT_WARNING, Buffer, Op, Run, Speed

__all__ = [
    "ALIGNMENT_WARNING",
    "Buffer",
    "Op",
    "Run",
    "Speed",
    "read_log",
    "read_run",
    "read_runs",
    "without_alignment_warnings",
]
