"""The stack language in which a blob defines its kernel, run on whole matrices at once."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsirt.errors import TsirtError

MAX_INSTRUCTIONS = 64
MAX_STACK = 8

# A word's position is its opcode in a blob, so new words go at the end.
WORDS = (
    *("a", "b", "c", "param", "const", "dup"),
    *("add", "sub", "mul", "div"),
    *("neg", "abs", "sqrt", "exp", "sin"),
    *("sum", "mean", "max", "dot"),
)
_INPUTS = {"a": 0, "b": 1, "c": 2}
_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_UNARY = {"neg": np.negative, "abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "sin": np.sin}
_REDUCING = {"sum": np.add, "mean": np.add, "max": np.maximum}

Tensor = NDArray[Any]


class Instruction(NamedTuple):
    word: str
    constant: float = 0.0


Program = tuple[Instruction, ...]


class ProgramError(TsirtError):
    """A program that no engine could run."""


def assemble(source: str) -> Program:
    """Translate words and numbers, separated by white space."""
    return tuple(_instruction(word) for word in source.split())


def _instruction(word: str) -> Instruction:
    if word in WORDS and word != "const":
        return Instruction(word)
    try:
        constant = float(word)
    except ValueError:
        constant = math.nan
    if not abs(constant) <= float(np.finfo(np.float32).max):
        known = " ".join(name for name in WORDS if name != "const")
        raise ProgramError(f"{word!r} is neither a finite F32 number nor one of: {known}")
    return Instruction("const", constant)


def verify(program: Program, inputs: int, *, tiled: bool) -> None:
    """Refuse a program that could fail, or outgrow its operands, at any size of them.

    A shape is two letters here, rows and columns; `1` stretches to any length.
    """
    if len(program) > MAX_INSTRUCTIONS:
        raise ProgramError(f"the program is longer than {MAX_INSTRUCTIONS} instructions")
    operands, result = (["mk", "nk", "mn"], "mn") if tiled else (["rw"] * inputs, "rw")
    stack: list[str] = []
    for word, _ in program:
        if word in _INPUTS:
            if _INPUTS[word] >= inputs:
                raise ProgramError(f"the program reads {word!r}, but has {inputs} input(s)")
            stack.append(operands[_INPUTS[word]])
        elif word in ("param", "const"):
            stack.append("11")
        elif len(stack) < (2 if word in _BINARY or word == "dot" else 1):
            raise ProgramError(f"{word!r} finds too few values on the stack")
        elif word == "dup":
            stack.append(stack[-1])
        elif word in _REDUCING:
            stack[-1] = stack[-1][0] + "1"
        elif word not in _UNARY:
            right = stack.pop()
            stack[-1] = _combined_shape(word, stack[-1], right)
        if len(stack) > MAX_STACK:
            raise ProgramError(f"the program stacks more than {MAX_STACK} values")
    if stack != [result]:
        raise ProgramError("the program must leave one value, in the shape of the result")


def _combined_shape(word: str, left: str, right: str) -> str:
    if word == "dot":
        if (left, right) == ("mk", "nk"):
            return "mn"
    else:
        for whole, part in ((left, right), (right, left)):
            if part in (whole, whole[0] + "1", "11"):
                return whole
    raise ProgramError(f"{word!r} is given values whose shapes do not fit")


def execute(program: Program, inputs: Sequence[Tensor], parameter: float = 0.0) -> Tensor:
    """Run a verified program on F32 matrices."""
    stack: list[Tensor] = []
    for word, constant in program:
        if word in _INPUTS:
            stack.append(inputs[_INPUTS[word]])
        elif word in _BINARY:
            right = stack.pop()
            stack[-1] = _BINARY[word](stack[-1], right)
        elif word in _UNARY:
            stack[-1] = _UNARY[word](stack[-1])
        elif word in _REDUCING:
            reduced = _REDUCING[word].reduce(stack[-1], axis=1, keepdims=True)
            stack[-1] = reduced / stack[-1].shape[1] if word == "mean" else reduced
        elif word == "dup":
            stack.append(stack[-1])
        elif word == "dot":
            right = stack.pop()
            stack[-1] = stack[-1] @ right.T
        else:
            stack.append(np.array([[parameter if word == "param" else constant]], np.float32))
    return stack[0]
