"""The loop from a prompt to a stream of text."""

import codecs
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from tsirt.errors import TsirtError
from tsirt.text import Tokenizer
from tsirt.text.sampling import Logits, Sampler, Sampling


class Decoder(Protocol):
    """What generation needs of `tsirt.engine.Context`."""

    @property
    def n_ctx(self) -> int: ...

    def decode(self, tokens: Sequence[int], /) -> Logits: ...


class Step(NamedTuple):
    token: int
    text: str
    """The characters that this token completes, maybe none."""
    logits: Logits
    """What the token was chosen from, before any penalty."""


def generate(
    context: Decoder,
    tokenizer: Tokenizer,
    prompt_tokens: Sequence[int],
    sampling: Sampling,
    n_predict: int = -1,
    *,
    decoded: int = 0,
) -> Iterator[Step]:
    """Continue the prompt until an end token, `n_predict` tokens (if 0 or more) or a full context.

    The context must hold the first `decoded` tokens of the prompt and nothing else. An end
    token is yielded too, as the last step; `tokenizer.is_end` tells it. Bytes that can form no
    character come out as U+FFFD, and a character left unfinished at the end is dropped.
    """
    check_prompt(prompt_tokens, context.n_ctx)
    room = context.n_ctx - len(prompt_tokens)
    count = room if n_predict < 0 else min(n_predict, room)
    history = list(prompt_tokens)
    sampler = Sampler(sampling)
    characters = codecs.getincrementaldecoder("utf-8")(errors="replace")
    logits = context.decode(history[decoded:])
    for left in reversed(range(count)):
        token = sampler.choose(logits, history)
        history.append(token)
        yield Step(token, characters.decode(tokenizer.piece(token)), logits)
        if not left or tokenizer.is_end(token):
            return
        logits = context.decode([token])


def check_prompt(tokens: Sequence[int], n_ctx: int) -> None:
    """Refuse a prompt that cannot be continued. None is ever cut short to fit."""
    if not tokens:
        raise TsirtError("the prompt is empty and this model has no start token; give a prompt")
    if len(tokens) >= n_ctx:
        raise TsirtError(
            f"the prompt has {len(tokens)} tokens, which leaves no room in a context of {n_ctx}; "
            "shorten it or raise the context size"
        )
