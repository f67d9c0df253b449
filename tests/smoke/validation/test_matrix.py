import codecs
import re

import pytest

from tests.projects import ROOT
from tsipkg.bundle.manifest import open_bundle
from tsipkg.errors import UsageError
from tsipkg.recipe.document import fields_of
from tsipkg.smoke.machine import Site
from tsipkg.smoke.validation.matrix import (
    DEFAULT_MODEL,
    Bundle,
    KnownFailure,
    Matrix,
    Model,
    load_matrix,
)
from tsipkg.smoke.validation.plan import plan

CLEAN = """\
models:
  кот: модели/кот.gguf
  hub: owner/name

prompts: [猫の名前は]
sweep: [1, 2]
"""


@pytest.fixture
def loaded(tmp_path):
    def load(content, *choices):
        path = tmp_path / "matrix.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_matrix(path, *choices)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "  \n"),
        CLEAN.rstrip(),
    ],
    ids=["crlf", "bom", "spaces", "unended"],
)
def test_a_matrix_as_people_save_it(loaded, tmp_path, saved):
    matrix = loaded(saved)
    assert matrix == loaded(CLEAN)
    assert [model.file for model in matrix.models.values()] == [
        f"{tmp_path}/модели/кот.gguf",
        "owner/name",
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("models:\n\ta: b.gguf", "tab"),
        ("\nmodel: {}", "matrix.yaml:2: unknown key 'model'"),
        ("models: {a: {file: b, known_failure: {reason: c}}}", "'message' or 'status'"),
        ("models: {a: {board_file: b.gguf}}", "absolute"),
        ("bundles: {old: a.tz, new: {}}\nbaseline: olde", "Did you mean 'old'"),
        ("bundles: {old: a.tz}\nbaseline: old", "only the baseline"),
        ("servers: {a: 'http://user:secret@board'}", "no password"),
        ("prompts: []", "empty"),
        ("sweep: [4096]", "limit"),
        ("slowdown: 20%", "a ratio above 1"),
    ],
)
def test_a_wrong_matrix_is_refused_with_its_cause(loaded, text, said):
    with pytest.raises(UsageError) as refusal:
        loaded(text)
    assert said in str(refusal.value)


def test_the_defaults_and_the_command_lines_choices(loaded):
    assert list(load_matrix(None).models.values()) == [Model(file=DEFAULT_MODEL)]
    matrix = loaded(CLEAN, ["hub", "/a/x.gguf", "/b/x.gguf"], ["board"])
    assert list(matrix.models) == ["hub", "x", "/b/x.gguf"]
    assert matrix.bundles == {"new": Bundle(hosts=("board",))}
    with pytest.raises(UsageError, match="--bundle would not run"):
        loaded("bundles: {a: a.tz}", [], [], True)


@pytest.mark.parametrize(
    ("matrix", "said"),
    [
        ({"models": {"a": "absent.gguf"}}, "no model at"),
        ({"models": {"a": {"board_file": "/a.gguf"}}}, "no way to find its model"),
        ({"prompts": list("abcdefghij"), "sweep": list(range(1, 1000))}, "past the limit"),
    ],
)
def test_a_plan_is_refused_before_anything_runs(matrix_file, bundle, matrix, said):
    with pytest.raises(UsageError, match=said):
        plan(load_matrix(matrix_file(**matrix)), lambda: [(open_bundle(bundle()), Site())])


def test_a_baseline_is_paired_with_the_bundle_for_its_processor(matrix_file, bundle):
    matrix, old = load_matrix(matrix_file()), bundle("old", arch="aarch64")
    current = [(open_bundle(bundle(arch=arch)), Site()) for arch in ("x86_64", "aarch64")]
    subjects = dict.fromkeys(case.subject for case in plan(matrix, lambda: current, old))
    intel, before, arm = subjects
    assert (intel.baseline, arm.baseline, before.packaged.archive) == (None, before, old)
    with pytest.raises(UsageError, match="it is for aarch64"):
        plan(matrix, lambda: current[:1], old)


def test_the_manual_has_every_key_and_an_example_that_loads(loaded):
    manual = (ROOT / "docs/validation.md").read_text()
    keys = {key for kind in (Matrix, Model, Bundle, KnownFailure) for key in fields_of(kind)}
    assert {key for key in keys if f"`{key}`" not in manual} == set()
    for example in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL):
        assert loaded(example).bundles
