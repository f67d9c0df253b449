"""A conversation as the prompt that the model was trained on."""

from collections.abc import Mapping, Sequence

from tsirt.text.tokenizer import Tokenizer
from tsirt.text.vocabulary import Metadata

Message = Mapping[str, str]

# ChatML, which llama.cpp also uses for a model that brings no template.
_FALLBACK = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def chat_template(metadata: Metadata) -> str | None:
    """The model's own template, if it has one."""
    template = metadata.get("tokenizer.chat_template")
    return template if isinstance(template, str) and template else None


def render_chat(metadata: Metadata, tokenizer: Tokenizer, messages: Sequence[Message]) -> str:
    """The prompt for the assistant's next turn, ready for `tokenizer.encode`.

    Each message has a `role` and a `content`. If the last is the assistant's, the prompt
    leaves it open for the model to continue.
    """
    from tsirt.text.sandbox import render

    begun = ""
    if messages and messages[-1]["role"] == "assistant":
        messages, begun = messages[:-1], messages[-1]["content"]
    vocabulary = tokenizer.vocabulary
    bos, eos = ("" if t is None else vocabulary.texts[t] for t in (vocabulary.bos, vocabulary.eos))
    prompt = render(
        chat_template(metadata) or _FALLBACK,
        {
            "messages": [dict(message) for message in messages],
            "add_generation_prompt": True,
            "bos_token": bos,
            "eos_token": eos,
        },
    )
    # `encode` adds its own BOS, and two of them spoil a model's answers.
    return (prompt.removeprefix(bos) if tokenizer.add_bos else prompt) + begun
