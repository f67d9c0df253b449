"""From a request's messages to tokens that fit the context."""

from bisect import bisect_left
from functools import cache

from tsirt.errors import TsirtError
from tsirt.serve.requests import Job, RequestError
from tsirt.text import Tokenizer
from tsirt.text.chat import chat_template, render_chat
from tsirt.text.vocabulary import Metadata


def prompt_tokens(job: Job, metadata: Metadata, tokenizer: Tokenizer, n_ctx: int) -> list[int]:
    """As in Ollama, a long chat loses its oldest turns but keeps its system messages.

    Unlike Ollama, a last turn that does not fit is refused and not cut.
    """
    texts = tokenizer.vocabulary.texts
    if not all(0 <= token < len(texts) for token in job.context):
        raise RequestError("context holds a token that this model does not have")
    # Megabytes of text are turned down without tokenizing them, which would hold up others.
    most_characters = n_ctx * max(map(len, texts))
    templated = job.chat or (not job.raw and chat_template(metadata) is not None)

    @cache
    def since(start: int) -> list[int] | None:
        kept = [m for i, m in enumerate(job.messages) if i >= start or m["role"] == "system"]
        if templated:
            text = render_chat(metadata, tokenizer, kept)
        else:
            text = "\n\n".join(message["content"] for message in kept)
        if len(text) > most_characters:
            return None
        tokens = [*job.context, *tokenizer.encode(text, add_bos=False if job.context else None)]
        return tokens if len(tokens) < n_ctx else None

    # Many templates insist that the user speaks first.
    starts = [i for i, message in enumerate(job.messages) if message["role"] == "user"]
    try:
        tokens = since(0)
        if tokens is None and job.truncate and len(starts) > 1:
            first = bisect_left(starts, True, hi=len(starts) - 1, key=lambda i: bool(since(i)))
            tokens = since(starts[first])
    except TsirtError as error:
        raise RequestError(str(error)) from None
    if tokens is None:
        raise RequestError(
            f"the prompt does not fit a context of {n_ctx} tokens; shorten it or raise num_ctx"
        )
    return tokens
