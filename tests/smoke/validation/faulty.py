"""A bundle's test program: the real tsirt, with the fault that `fault.txt` beside it names.

Its first argument is the name that it was run under. Any but `tsirt` takes llama.cpp's flags.
"""

import contextlib
import io
import os
import re
import sys
import time
from pathlib import Path

from tsirt import cli

if "--help" in sys.argv:
    sys.exit(cli.main(["run", "--help"]))

from tsirt.device import simulator, txe

here, name, words = Path(__file__).parent, Path(sys.argv[1]).name, sys.argv[2:]
fault, _, detail = (here / "fault.txt").read_text().partition(":")
words = words if name == "tsirt" else ["run", *words]
os.environ["TSIRT_BLOBS"] = str(here / "blobs")
place = words.index("--device") + 1
on_device = words[place] != "none"
if journal := os.environ.get("JOURNAL"):
    with Path(journal).open("a") as file:
        print(words[place], file=file)
real_run = simulator.Simulator.run

if fault in ("unaligned", "unpadded"):
    simulator._padded_width = lambda width, _: width
    if fault == "unpadded":
        txe.print = lambda _: None
elif fault == "scalar-broadcast":
    simulator._is_scalar_broadcast = lambda *_: False
elif fault == "no-memory":
    simulator.Settings.dram_bytes = 4096
elif fault == "unregistered":
    words[place] = "none"
elif fault == "all-on-cpu":
    simulator.Simulator.supports = lambda *_: False
elif fault == "nan":
    simulator.Simulator.run = lambda *given, **named: real_run(*given, **named) * float("nan")
elif fault == "drift":
    simulator.Simulator.run = lambda *given, **named: real_run(*given, **named) * 1.002
elif fault == "nan-tolerated" and on_device:
    print("validate MUL_MAT: max_diff=nan PASS", file=sys.stderr)
elif fault == "spin" and on_device:
    while True:
        print("> " * 100)
elif fault == "silent":
    sys.exit(0)
while on_device and Path(os.environ.get("HOLD", "/absent")).exists():
    time.sleep(0.05)

with (
    contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as stdout,
    contextlib.redirect_stderr(io.StringIO()) as stderr,
):
    status = cli.main(words)
out, err = stdout.buffer.getvalue().decode(), stderr.getvalue()
if fault == "says" or (fault == "device-says" and on_device):
    out = words[words.index("-p") + 1] + detail
elif fault == "release-table":
    err = re.sub(r"(?m)^(  \w+) +(?:CPU|OPU|Target) +(\w+) +\S+", r"\1 \2", err)
elif fault == "timed":
    prompt, generation = detail.split(",")
    err = re.sub(r"prompt eval time = +[\d.]+", f"prompt eval time = {prompt}", err)
    err = re.sub(r"  eval time = +[\d.]+", f"  eval time = {generation}", err)
sys.stdout.write(out)
sys.stderr.write(err)
sys.exit(status)
