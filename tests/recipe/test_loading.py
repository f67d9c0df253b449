import codecs
import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.projects import ROOT, checkout, git, write_tree
from tsipkg.errors import UsageError
from tsipkg.recipe import nodes
from tsipkg.recipe.configuration import expand, select
from tsipkg.recipe.project import open_project
from tsipkg.recipe.reference import json_schema, markdown

CLEAN = """\
extends: tsavorite
name: forké
version: 1.10
targets:
  fpga:
    glibc: 2.30
defines: {COMMIT: 0123456}
options: {CURL: OFF}
steps:
  native:
    kind: cmake
    ship: [cli]
"""


def load(folder, content):
    data = content if isinstance(content, bytes) else content.encode()
    (folder / "tsipkg.yaml").write_bytes(data)
    return open_project(start=folder)


def refusal(folder, content):
    with pytest.raises(UsageError) as caught:
        load(folder, content)
    return str(caught.value)


def test_versions_and_commits_stay_text(tmp_path):
    recipe = load(tmp_path, CLEAN).recipe
    assert (recipe.version, recipe.targets["fpga"].glibc) == ("1.10", "2.30")
    assert (recipe.defines["COMMIT"], recipe.options["CURL"]) == ("0123456", "OFF")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("\n", "\t\n").replace("name: ", "name:\t"),
        CLEAN.rstrip(),
        "---\n" + CLEAN + "---\n",
        CLEAN.replace("kind: cmake", "kind: CMake"),
    ],
    ids=["crlf", "bom", "utf-16", "blank", "tabs", "no-newline", "markers", "case"],
)
def test_ordinary_files_read_as_clean_ones(tmp_path, saved):
    assert load(tmp_path, saved).recipe == load(tmp_path, CLEAN).recipe


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("version:", "verison:", 3, "Did you mean 'version'"),
        ("version:", "Version:", 3, "Did you mean 'version'"),
        ("    ship:", "    shipp:", 12, "Did you mean 'ship'"),
        ("kind: cmake", "kind: cmak", 11, "Did you mean 'cmake'"),
        ("ship: [cli]", "ship: cli", 12, "must be a list"),
        ("ship: [cli]", "ship: []", 10, "names no target"),
        ("options:", "smoke: {checks: {a: {run: a, targets: [fgpa]}}}\noptions:", 1, "'fpga'"),
        ("glibc: 2.30", "glibc: new", 6, "such as 2.28"),
        ("name: forké", "name: ../up", 2, "a name of letters"),
        ("options:", "name: again\noptions:", 8, "repeated from line 2"),
        ("    glibc", "\tglibc", 6, "not tabs"),
        ("tsavorite", "tsavorit", 1, "Did you mean 'tsavorite'"),
        ("tsavorite", "./tsipkg.yaml", 1, "in a circle"),
        ("tsavorite", "./absent.yaml", 1, "does not exist"),
        ("[cli]", "*.so", 12, "not valid YAML"),
        ("[cli]", "!!python/object:os.system x", 12, "unknown tag"),
    ],
)
def test_a_mistake_is_placed_and_explained(tmp_path, old, new, line, words):
    message = refusal(tmp_path, CLEAN.replace(old, new))
    assert f"tsipkg.yaml:{line}: " in message
    assert words in message


def test_a_file_in_another_encoding_is_named(tmp_path):
    assert "UTF-8" in refusal(tmp_path, CLEAN.encode("latin-1"))


def test_a_mistake_in_a_base_names_the_base(tmp_path):
    write_tree(tmp_path, {"ci/base.yaml": "extends: linux\nflag: [-g]\n"})
    assert "base.yaml:2: unknown key 'flag'" in refusal(tmp_path, "extends: ci/base.yaml\nname: x")


def test_extending_merges_joins_replaces_and_removes(tmp_path):
    base = (
        "extends: tsavorite\nflags: [-a]\nlink_flags: [-b]\nblobs: {kind: sdk, catalogue: k.yaml}"
    )
    write_tree(tmp_path, {"ci/base.yaml": base})
    recipe = load(
        tmp_path,
        "extends: ci/base.yaml\nname: x\nflags: [-c]\nlink_flags: !replace [-d]\n"
        "targets: {posix: null, fpga: {cpu: armv8.2-a}}",
    ).recipe
    assert (recipe.flags, recipe.link_flags) == (("-a", "-c"), ("-d",))
    assert [(name, t.cpu, t.arch) for name, t in recipe.targets.items()] == [
        ("fpga", "armv8.2-a", "aarch64")
    ]
    assert recipe.blobs.catalogue == tmp_path / "ci/k.yaml"


def bomb():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]" for n in range(1, 20)]
    return "\n".join(lines)


def chain():
    return "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))


@pytest.mark.parametrize(
    "text",
    ["#" * (nodes.MAX_BYTES + 1), "a: " + "[" * 500, bomb(), chain()],
    ids=["size", "depth", "aliases", "alias-depth"],
)
def test_limits(tmp_path, text):
    assert "the limit of" in refusal(tmp_path, text)


@given(
    st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(" \n:-[]{}&*!|>?<,'\"#x~", max_size=6)
)
def test_any_slip_gives_a_recipe_or_a_message(tmp_path, at, length, text):
    try:
        assert load(tmp_path, CLEAN[:at] + text + CLEAN[at + length :]).recipe.name
    except UsageError as error:
        assert error.file


def test_without_a_recipe_the_error_points_to_init(tmp_path):
    with pytest.raises(UsageError, match="tsipkg init"):
        open_project(start=tmp_path)


def test_version_comes_from_the_option_then_the_recipe_then_the_tag(tmp_path):
    def version(chosen=None):
        return select(open_project(start=tmp_path), version=chosen)[0].version

    checkout(tmp_path, {"tsipkg.yaml": "extends: linux\nname: x\n"})
    assert version().startswith("0.0.0+g")
    git(tmp_path, "tag", "v2.10")
    assert version() == "2.10"
    git(tmp_path, "commit", "-q", "--allow-empty", "-m", "More")
    assert version().startswith("2.10+1.g")
    load(tmp_path, "extends: linux\nname: x\nversion: 3.0")
    assert (version(), version("4.0")) == ("3.0", "4.0")
    with pytest.raises(UsageError, match="--version"):
        version("../x")


def test_each_cell_of_the_matrix_has_its_own_folder_and_defines(tmp_path):
    project = load(tmp_path, CLEAN)
    cells = {cell.label: cell for cell in select(project, modes=["all"], variants=["ALL"])}
    assert len(cells) == len({cell.folder for cell in cells.values()}) == 24

    def perf(label):
        return {
            name for name in cells[label].settings().defines if name[:6] in ("GGML_P", "TMU_DE")
        }

    assert perf("posix") == {"GGML_PERF_RELEASE"}
    assert perf("posix-debug") == {"GGML_PERF_DETAIL"}
    assert perf("fpga-debug") == {"GGML_PERF"}
    assert perf("fpga-debug-tmu-detail") == {"GGML_PERF_DETAIL", "TMU_DEBUG", "TMU_DEBUG_VALIDATE"}
    assert "TVU_SUPPORTED" not in cells["fpga-tmu-only"].settings().defines
    (switched,) = select(project, ["fpga"], switches=["triton-add,coverage"])
    assert switched.label == "fpga-triton-add-coverage"
    assert switched.settings().defines["TRITON_ADD"] == "1"
    with pytest.raises(UsageError, match="Did you mean 'fpga'"):
        select(project, ["fgpa"])


def test_only_braced_names_are_variables():
    assert expand("$ORIGIN/${a}/$${a}", {"a": "${a}x"}) == "$ORIGIN/${a}x/${a}"
    with pytest.raises(UsageError, match="Did you mean 'version'"):
        expand("${verison}", {"version": "1"})


def test_editors_accept_the_shipped_recipes_and_catch_a_slip():
    schema = json.loads(json_schema())
    for name in ("linux", "tsavorite", "reference-stack", "reference", "reference-service"):
        text = (ROOT / "recipes" / f"{name}.yaml").read_text().replace("!replace", "")
        jsonschema.validate(yaml.safe_load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"steps": {"a": {"kind": "cmake", "shipp": []}}}, schema)


def test_the_reference_page_is_current():
    assert (ROOT / "docs/recipes.md").read_text().endswith(markdown()), "run ./inv docs"
