"""`tsirt run`: text on stdout, everything else on stderr. It never reads stdin unasked."""

import argparse
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from time import perf_counter_ns
from typing import TYPE_CHECKING

from tsirt.cli import options
from tsirt.errors import TsirtError, UsageError

if TYPE_CHECKING:
    from tsirt.generate import Step

MAX_PROMPT_BYTES = 16 << 20

_SAMPLING = {
    "temp": (float, "temperature; 0 takes the likeliest token (default: 0.8)"),
    "top_k": (int, "keep this many tokens; 0 for all (default: 40)"),
    "top_p": (float, "keep tokens up to this total probability (default: 0.95)"),
    "min_p": (float, "drop tokens below this share of the best (default: 0.05)"),
    "repeat_penalty": (float, "divides a repeated token's logit (default: 1)"),
    "repeat_last_n": (int, "tokens that the penalties look back over; -1 for all (default: 64)"),
    "frequency_penalty": (float, "taken off for each repeat (default: 0)"),
    "presence_penalty": (float, "taken off a repeated token once (default: 0)"),
    "seed": (int, "default: -1, a random one"),
}
_ESCAPE = re.compile(rb"""\\(?:([nrt'"\\])|x([0-9A-Fa-f]{2}))""")
_CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: tsirt run -m model.gguf -p "My cat\'s name is" --temp 0 -n 4'
    options.add_model_argument(parser, required=False)
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("-p", "--prompt", default="", help="the text to continue")
    prompt.add_argument("-f", "--file", type=Path, help="a file that holds the prompt")
    parser.add_argument(
        "-n",
        "--n-predict",
        "--predict",
        type=int,
        default=-1,
        metavar="N",
        help="most tokens to write (default: -1, until the end or a full context)",
    )
    options.add_size_arguments(parser)
    options.add_backend_arguments(parser)
    for name, (kind, summary) in _SAMPLING.items():
        flags = ["--" + name.replace("_", "-"), *(["-s"] if name == "seed" else [])]
        parser.add_argument(*flags, type=kind, metavar="N", help=summary)
    parser.add_argument(
        "-cnv",
        "--conversation",
        action="store_true",
        help="answer the prompt as one turn of a chat, through the model's template",
    )
    parser.add_argument(
        "-no-cnv",
        "--no-conversation",
        dest="conversation",
        action="store_false",
        help="continue the prompt as it is (the default)",
    )
    parser.add_argument("--no-warmup", action="store_true", help="accepted; tsirt never warms up")
    parser.add_argument("--no-escape", action="store_true", help=r"leave \n and the like as typed")
    parser.add_argument("--no-display-prompt", action="store_true", help="print only new text")
    parser.add_argument("--list-devices", action="store_true", help="list the devices and exit")
    parser.add_argument(
        "--save-result",
        type=Path,
        metavar="FILE.npz",
        help="save prompt_tokens, tokens, their logits and text, for numpy.load",
    )


def main(args: argparse.Namespace) -> int:
    began = perf_counter_ns()
    options.limit_threads(args)
    if args.list_devices:
        return _list_devices(args)
    from tsirt.engine import Context, load_model
    from tsirt.engine.architecture import read_architecture
    from tsirt.engine.context import context_size
    from tsirt.engine.log import load_lines, performance_lines
    from tsirt.generate import check_prompt, generate
    from tsirt.text import load_tokenizer
    from tsirt.text.chat import render_chat
    from tsirt.text.sampling import Sampling

    # Whatever can be refused is refused before the weights are loaded.
    try:
        sampling = Sampling(**{k: v for k in _SAMPLING if (v := getattr(args, k)) is not None})
    except TsirtError as error:
        raise UsageError(str(error)) from None
    if args.save_result and not os.access(args.save_result.parent, os.W_OK):
        raise UsageError(f"--save-result: {args.save_result.parent} is not a writable folder")
    prompt = _prompt(args)
    device = options.chosen_device(args)
    header = options.chosen_header(args)
    n_ctx = context_size(read_architecture(header.metadata), args.ctx_size)
    tokenizer = load_tokenizer(header.metadata)
    if args.conversation:
        prompt = render_chat(header.metadata, tokenizer, [{"role": "user", "content": prompt}])
    prompt_tokens = tokenizer.encode(prompt)
    check_prompt(prompt_tokens, n_ctx)

    model = load_model(header, options.cache_bytes(args))
    context = Context(model, n_ctx, args.batch_size, device, args.n_gpu_layers)
    loaded = perf_counter_ns()
    _log(load_lines(context))
    if not (args.no_display_prompt or args.conversation):
        _write(prompt)
    steps = []
    written = 0
    try:
        for step in generate(context, tokenizer, prompt_tokens, sampling, args.n_predict):
            _write(step.text)
            written += 1
            if args.save_result:
                steps.append(step)
    finally:
        _write("\n")
    if len(prompt_tokens) + written == n_ctx and written != args.n_predict:
        _log([f"tsirt: the context of {n_ctx} tokens is full; raise -c for a longer text"])
    _log(["", *performance_lines(context, loaded - began, perf_counter_ns() - began)])
    if args.save_result:
        _save(args.save_result, prompt_tokens, steps, model.vocabulary_size)
    return 0


def _list_devices(args: argparse.Namespace) -> int:
    device = options.chosen_device(args)
    print("Available devices:")
    if device:
        size = device.settings.dram_bytes >> 20
        print(f"  Tsavorite: txe, functional simulator ({size} MiB, {size} MiB free)")
    elif not args.blobs:
        _log(["tsirt: the simulated device needs --blobs or TSIRT_BLOBS"])
    print("  none: the CPU")
    return 0


def _prompt(args: argparse.Namespace) -> str:
    """As in llama.cpp, a file loses its last newline, and escapes count in a file too."""
    data = os.fsencode(args.prompt)
    if args.file:
        with args.file.open("rb") as file:
            data = file.read(MAX_PROMPT_BYTES + 1)
        if len(data) > MAX_PROMPT_BYTES:
            raise UsageError(f"{args.file} is over the limit of {MAX_PROMPT_BYTES >> 20} MiB")
        data = data.replace(b"\r\n", b"\n").removesuffix(b"\n")
    if not args.no_escape:
        data = _ESCAPE.sub(
            lambda m: _CONTROLS.get(m[1], m[1]) if m[1] else bytes([int(m[2], 16)]), data
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{args.file or 'the prompt'} is not UTF-8 at byte {error.start}; save it as UTF-8"
        ) from None


def _write(text: str) -> None:
    """UTF-8 whatever the locale, and after anything that the device has printed."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def _log(lines: Iterable[str]) -> None:
    print("\n".join(lines), file=sys.stderr)


def _save(path: Path, prompt_tokens: Sequence[int], steps: "Sequence[Step]", width: int) -> None:
    import numpy as np

    aside = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with aside.open("wb") as file:
            np.savez(
                file,
                format=1,
                prompt_tokens=np.array(prompt_tokens, np.int32),
                tokens=np.array([step.token for step in steps], np.int32),
                logits=np.array([step.logits for step in steps], np.float32).reshape(-1, width),
                text="".join(step.text for step in steps),
            )
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
