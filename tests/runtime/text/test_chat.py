import sys

import pytest

from tests.runtime.text.vocabularies import vocabulary
from tsirt.errors import TsirtError
from tsirt.text import load_tokenizer, sandbox
from tsirt.text.chat import render_chat

HELLO = [{"role": "user", "content": "Hello"}]


def chat(template, messages=HELLO, **keys):
    metadata = vocabulary("llama", **keys) | {"tokenizer.chat_template": template}
    return render_chat(metadata, load_tokenizer(metadata), messages)


def test_templates_are_laid_out_as_hugging_face_does():
    template = """\
{% for message in messages %}
    {% if message.role == 'tool' %}{% continue %}{% endif %}
{{ message | tojson }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}{{ strftime_now('%%') * 2 }}{% endif %}"""
    messages = [{"role": "tool", "content": ""}, {"role": "user", "content": "<é>"}]
    assert chat(template, messages) == '{"role": "user", "content": "<é>"}</s>\n%%'


def test_a_model_without_a_template_gets_chatml():
    assert chat(None) == "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"


def test_the_assistants_last_message_is_left_open():
    begun = [*HELLO, {"role": "assistant", "content": "Well,"}]
    assert chat(None, begun) == chat(None) + "Well,"


@pytest.mark.parametrize("add_bos", [True, False])
def test_the_prompt_has_one_bos(add_bos):
    tokenizer = load_tokenizer(vocabulary("llama", add_bos_token=add_bos))
    assert tokenizer.encode(chat("{{ bos_token }}Hi", add_bos_token=add_bos)).count(1) == 1


def test_a_message_is_not_run_as_a_template():
    assert "{{ 6 * 7 }}" in chat(None, [{"role": "user", "content": "{{ 6 * 7 }}"}])


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "Expected an expression"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "recursion"),
        ("{{ 'a' * 10**10 }}", "repeats a value"),
        ("{{ 9**(9**9) }}", "computes a number"),
        ("{% for i in range(99) %}{{ 'a' * 10**6 }}{% endfor %}", "writes more than"),
        ("x" * (sandbox.MAX_TEMPLATE_CHARACTERS + 1), "the limit is 262144"),
    ],
    ids=lambda value: value[:24],
)
def test_a_faulty_template_is_reported(template, message):
    with pytest.raises(TsirtError, match=f"chat template.*{message}"):
        chat(template)


def test_an_endless_template_is_stopped(monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_CPU_SECONDS", 0.05)
    tracer = sys.gettrace()
    with pytest.raises(TsirtError, match="runs for more than"):
        chat("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}")
    assert sys.gettrace() is tracer


def test_a_growing_template_is_stopped(monkeypatch):
    # The process's peak may lie above anything this template reaches, so ask for its present size.
    def resident_mib():
        with open("/proc/self/statm") as file:  # noqa: PTH123
            return int(file.read().split()[1]) * sandbox.resource.getpagesize() >> 20

    monkeypatch.setattr(sandbox, "_peak_mib", resident_mib)
    monkeypatch.setattr(sandbox, "MAX_GROWTH_MIB", 16)
    doubling = "{% for i in range(27) %}{% set ns.text = ns.text ~ ns.text %}{% endfor %}"
    with pytest.raises(TsirtError, match="more than 16 MiB of memory"):
        chat("{% set ns = namespace(text='a') %}" + doubling)
