"""Runs as rows of text, for `report` and for the reports of a validation."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import msgspec

from tsipkg.smoke.logs.run import Run, Speed

FORMAT = 1
RUN_HEADINGS = (
    "Model",
    "Devices",
    "Layers",
    "Splits",
    "Prompt t/s",
    "Gen. t/s",
    "Device time",
    "Warnings",
    "Result",
)
OP_HEADINGS = ("Op", "Target", "Runs", "Kernel runs", "Total ms")


def shown(value: object, form: str = "") -> str:
    """A figure, or a dash where the log has none."""
    return "-" if value is None else format(value, form)


def rate(speed: Speed | None) -> str:
    return shown(speed and speed.tokens_per_second, ".2f")


def result(run: Run) -> str:
    if run.failure:
        return f"failed: {run.failure}"
    if run.alignment_warnings:
        return "unaligned access"
    if run.non_finite:
        return "non-finite numbers"
    finished = run.exit_status == 0 or run.generation or run.prompt
    return "finished" if finished or (run.program == "Ollama" and run.seconds) else "no end in log"


def run_row(run: Run) -> list[str]:
    return [
        shown(run.model or run.label),
        ", ".join(run.devices) or ("CPU" if run.device_registered is False else "-"),
        "-" if run.layers is None else f"{run.layers_offloaded}/{run.layers}",
        shown(run.graph_splits),
        rate(run.prompt),
        rate(run.generation),
        shown(run.device_share, ".0%"),
        f"{run.alignment_warnings + sum(run.warnings.values()):,}",
        result(run),
    ]


def run_cells(run: Run) -> dict[str, str]:
    return dict(zip(RUN_HEADINGS, run_row(run), strict=True))


def op_rows(run: Run) -> list[list[str]]:
    return [
        [
            op.name,
            shown(op.target),
            f"{op.runs:,}",
            shown(op.kernel_runs, ","),
            f"{op.microseconds / 1000:,.2f}",
        ]
        for op in sorted(run.ops, key=lambda op: -op.microseconds)
    ]


def facts(run: Run) -> list[tuple[str, str]]:
    """What `run_row` and `op_rows` leave out, as pairs of subject and text."""
    kind = " ".join(filter(None, (run.architecture, run.file_type)))
    peak = ", ".join(f"{side} {mib:,.2f} MiB" for side, mib in run.vulkan_peak_mib.items())
    pairs = [
        ("Model", ", ".join(filter(None, (run.model_name, kind)))),
        ("Context", run.context and f"{run.context:,} tokens"),
        ("Settings", " ".join(f"{k}={v}" for k, v in run.settings.items())),
        *(("Buffers", f"{device}: {_sizes(kinds)}") for device, kinds in run.memory.items()),
        ("Vulkan peak", peak),
        ("Splits", run.graph_splits_single and f"{run.graph_splits_single} for a single token"),
        ("Load", run.load_seconds and f"{run.load_seconds:.2f} s"),
        ("Time", run.seconds and f"{run.seconds:.2f} s"),
        ("Unaligned", run.alignment_warnings and f"{run.alignment_warnings:,} warnings"),
        ("Non-finite", run.non_finite),
        *(
            ("Warning", text if n == 1 else f"{text} ({n:,} times)")
            for text, n in run.warnings.items()
        ),
        ("Failure", run.failure),
    ]
    return [(subject, text) for subject, text in pairs if text]


def _sizes(kinds: dict[str, float]) -> str:
    return ", ".join(f"{kind} {mib:,.2f} MiB" for kind, mib in kinds.items())


def as_data(run: Run) -> dict[str, Any]:
    """The run's fields, with what follows from them, for JSON."""
    derived = ("model", "memory", "device_registered", "device_worked", "device_share")
    return {name: getattr(run, name) for name in derived} | msgspec.structs.asdict(run)


def write_json(logs: Iterable[tuple[str, Iterable[Run]]], out: BinaryIO) -> None:
    """One document, written a run at a time."""
    out.write(b'{"format":%d,"runs":[' % FORMAT)
    runs = ({"log": name} | as_data(run) for name, found in logs for run in found)
    for count, run in enumerate(runs):
        out.write((b",\n" if count else b"\n") + msgspec.json.encode(run))
    out.write(b"\n]}\n")
