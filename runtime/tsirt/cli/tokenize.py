"""`tsirt tokenize`: the tokens of a text, exactly as it is."""

import argparse
import json
import os
import sys
from pathlib import Path

from tsirt.cli import options
from tsirt.errors import UsageError

MAX_TEXT_BYTES = 16 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: tsirt tokenize -m model.gguf -f prompt.txt --ids --no-bos"
    options.add_model_argument(parser)
    text = parser.add_mutually_exclusive_group(required=True)
    text.add_argument("-p", "--prompt", help="the text")
    text.add_argument("-f", "--file", type=Path, help="a UTF-8 file that holds the text")
    text.add_argument("--stdin", action="store_true", help="read the text from standard input")
    parser.add_argument("--ids", action="store_true", help="print only the ids, as a JSON list")
    parser.add_argument("--no-bos", action="store_true", help="add no start or end token")
    parser.add_argument(
        "--no-parse-special", action="store_true", help="spell control tokens out as plain text"
    )
    parser.add_argument(
        "--no-escape", action="store_true", help=r"accepted; \n and the like always stay as typed"
    )


def main(args: argparse.Namespace) -> int:
    from tsirt.text import load_tokenizer

    text = _text(args)
    tokenizer = load_tokenizer(options.chosen_header(args).metadata)
    tokens = tokenizer.encode(text, False if args.no_bos else None, not args.no_parse_special)
    if args.ids:
        print(json.dumps(tokens))
        return 0
    for token in tokens:
        piece = tokenizer.piece(token, special=True)
        try:
            shown = repr(piece.decode())
        except UnicodeDecodeError:
            shown = repr(piece)
        sys.stdout.buffer.write(f"{token:6} -> {shown}\n".encode())
    return 0


def _text(args: argparse.Namespace) -> str:
    if args.prompt is not None:
        source, data = "the prompt", os.fsencode(args.prompt)
    else:
        source = args.file or "standard input"
        with open(args.file or 0, "rb") as file:  # noqa: PTH123
            data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError(f"{source} is over the limit of {MAX_TEXT_BYTES >> 20} MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{source} is not UTF-8 at byte {error.start}; save it as UTF-8") from None
