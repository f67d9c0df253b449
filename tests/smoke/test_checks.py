"""The recipe's checks, the ones that every bundle gets, and the recorded result."""

import hashlib
import json

import msgspec
import pytest

from tests.projects import checkout, tsipkg, write_tree
from tests.smoke.bundles import PLUGIN, PROBE, pack
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.project import open_project
from tsipkg.smoke import checks
from tsipkg.smoke.result import Result, read_result, read_results, result_file, write_result
from tsipkg.smoke.stage import smoke


def main(body):
    includes = "".join(f"#include <{name}.h>\n" for name in ("dlfcn", "stdio", "stdlib", "unistd"))
    return f"{includes}int main(int argc, char **argv) {{ {body} }}"


@pytest.fixture
def checked(compiled, tmp_path):
    def pack_with(**check):
        content = {"probe": compiled(PROBE), "libplugin.so": compiled(PLUGIN, "-shared")}
        return pack(tmp_path, content, {"checks": {"mine": check}})

    return pack_with


@pytest.mark.parametrize(
    "check",
    [
        {"run": "probe echo 'a (b'", "expect": "[a (b]"},
        {"run": "probe exit 3", "status": 3, "matches": "^leav.ng$"},
        {"run": "probe env A", "environment": {"A": "${bundle}/x"}, "expect": "[${bundle}/x]"},
        {"run": "${bundle}/probe echo $${bundle}", "matches": r"\$\{bundle\}"},
        {"run": "probe open libplugin.so", "loads": ["libplug*"]},
        {"run": "probe copy ${model} /dev/stdout", "expect": "GGUF"},
        {"run": "probe exit 1", "targets": ["fpga"]},
    ],
)
def test_a_check_passes(checked, check):
    packaged = checked(**check)
    result = smoke(packaged)
    assert result == read_result(packaged.archive)
    assert (result.passed, result.where, result.executed) == (True, "host", ("probe",))
    assert result.sha256 == hashlib.sha256(packaged.archive.read_bytes()).hexdigest()
    assert result.loaded == ("libplugin.so",)


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ({"run": "probe exit 3"}, "exited with status 3\n  leaving"),
        ({"run": "probe self", "status": 3}, "status 0, where 3 passes"),
        ({"run": "probe abort"}, "killed by signal 6"),
        ({"run": "probe echo a", "expect": "[b]"}, r"did not print '\[b\]'"),
        ({"run": "probe echo a", "matches": "^a"}, "nothing that matches"),
        ({"run": "probe self", "loads": ["libplugin.so"]}, "never loaded libplugin.so"),
        ({"run": "probe self", "loads": ["libgone.so"]}, "no shipped file matches 'libgone.so'"),
        ({"run": "probe open libanl.so.1"}, "neither in the bundle nor"),
        ({"run": "probe spin ids", "output_kib": 4}, "output cap"),
        ({"run": "probe hang ids", "seconds": 0.3}, "time cap"),
        ({"run": "true"}, "no program 'true'"),
        ({"run": f"probe echo '{checks.ALIGNMENT_WARNING}'"}, "unaligned memory"),
    ],
)
def test_a_check_fails_with_its_name_and_cause(checked, check, cause):
    packaged = checked(**check)
    with pytest.raises(TsipkgError, match=f"\nmine: .*{cause}"):
        smoke(packaged)
    assert not read_result(packaged.archive).passed


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ("return argv[1][2] != 'h';", "`app --help` exited with status 0"),
        ("return argc > 1;", "`app` exited with status 0"),
        (
            'puts("usage: app FILE"); return 2;',
            "it starts, but `app --version` exited with status 2",
        ),
        ("if (argc > 1) abort(); return 2;", "it starts, but `app` exited with status 2"),
        (
            'puts("listening"); fflush(stdout); pause();',
            "it starts, but `app --version` was stopped",
        ),
    ],
)
def test_any_program_that_starts_passes_undeclared(compiled, tmp_path, monkeypatch, body, shown):
    monkeypatch.setattr(checks, "START_SECONDS", 1)
    (check,) = smoke(pack(tmp_path, {"app": compiled(main(body))})).checks
    assert check.name == "start app" and check.detail.startswith(shown)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("abort();", "killed by signal 6"),
        ('return !dlopen("libbackend.so", RTLD_NOW);', "having looked for libbackend.so"),
        ("if (argc > 1) __builtin_trap();", "instruction that the CPU lacks"),
        ('for (;;) puts("> ");', "output cap"),
        ('for (;;) puts("> "), fflush(stdout), usleep(10000);', "time cap"),
    ],
)
def test_a_program_that_cannot_start_fails(compiled, tmp_path, monkeypatch, body, cause):
    monkeypatch.setattr(checks, "START_SECONDS", 1)
    content = {"probe": compiled(PROBE), "app": compiled(main(body))}
    with pytest.raises(TsipkgError, match=f"start app: .*{cause}"):
        smoke(pack(tmp_path, content, {"checks": {"other": {"run": "probe self"}}}))


def test_a_missing_library_or_symbol_fails_though_it_is_never_called(compiled, tmp_path):
    library = compiled(PLUGIN, "-shared", "-Wl,-soname,libplugin.so")
    app = compiled(main("return argc > 9 && plugin();"), library, "-Wl,-z,lazy")
    with pytest.raises(TsipkgError, match=r"libplugin\.so: cannot open"):
        smoke(pack(tmp_path, {"app": app}))
    with pytest.raises(TsipkgError, match="undefined symbol: plugin"):
        smoke(pack(tmp_path, {"app": app, "libplugin.so": compiled("int other;", "-shared")}))


def test_a_library_that_no_check_opens_must_load_too(compiled, tmp_path):
    crashes = compiled("__attribute__((constructor)) void f(void) { abort(); }", "-shared")
    with pytest.raises(TsipkgError, match=r"load libbad\.so: .*signal 6"):
        smoke(pack(tmp_path, {"probe": compiled(PROBE), "libbad.so": crashes}))


def test_nothing_executed_is_no_pass(compiled, tmp_path):
    packaged = pack(tmp_path, {"probe": compiled(PROBE)}, {"starts": []})
    with pytest.raises(TsipkgError, match="no shipped program was executed"):
        smoke(packaged)
    assert not read_result(packaged.archive).passed


def test_only_a_pass_of_the_same_bytes_and_model_is_not_repeated(tmp_path):
    from tsirt.tiny import write_tiny_model

    runs, broken = tmp_path / "runs", tmp_path / "broken"

    def counted(version, model=None, **options):
        script = f"#!/bin/sh\n# {version}\necho >>{runs}\n[ ! -e {broken} ]\n"
        packaged = packed.get(version) or pack(
            tmp_path, {"app": script}, {"checks": {"a": {"run": "app ${model}"}}}
        )
        packed[version] = packaged
        assert smoke(packaged, model and str(model), **options).passed
        return len(runs.read_text())

    packed = {}
    assert [counted(1), counted(1), counted(1, again=True), counted(2)] == [1, 1, 2, 3]
    model = write_tiny_model(tmp_path / "m.gguf")
    assert [counted(2, model), counted(2, model)] == [4, 4]
    assert counted(2, write_tiny_model(model, seed=1)) == 5
    broken.touch()
    with pytest.raises(TsipkgError):
        counted(2, model, again=True)
    broken.unlink()
    assert counted(2, model) == 7


def test_a_pass_off_the_board_never_overrules_a_board(tmp_path):
    archive = tmp_path / "a.tz"
    archive.touch()

    def after(where, passed, sha256="a"):
        write_result(archive, Result(sha256=sha256, passed=passed, where=where))
        return read_result(archive).where, read_result(archive).passed

    assert read_result(archive) is None
    assert after("hardware", False) == after("emulated", True) == ("hardware", False)
    assert after("hardware", True) == after("emulated", True) == ("hardware", True)
    assert after("emulated", False) == ("emulated", False)
    assert after("emulated", True, "b") == ("emulated", True)
    assert len(read_results(archive)) == 1


def test_a_damaged_result_is_none_and_a_newer_one_is_refused(tmp_path):
    archive = tmp_path / "a.tz"
    result_file(archive).write_text('{"format": 1, "results": [{"sha')
    assert read_result(archive) is None
    result_file(archive).write_text(json.dumps({"format": 2}))
    with pytest.raises(UsageError, match="Upgrade tsipkg"):
        read_result(archive)


def test_mistakes_of_the_user_record_nothing(checked, tmp_path):
    packaged = checked(run="probe echo ${model}")
    said = tsipkg(tmp_path, "smoke", "--bundle", packaged.archive, "--model", "no.gguf", status=2)
    assert "no model at no.gguf" in said
    with pytest.raises(UsageError, match="Did you mean 'bundle'"):
        smoke(checked(run="probe echo ${bundel}"))
    assert read_result(packaged.archive) is None


def test_a_bad_expression_is_reported_at_its_line(tmp_path):
    recipe = "extends: linux\nname: a\nsmoke:\n  checks:\n    b: {run: a, matches: '('}\n"
    write_tree(tmp_path, {"tsipkg.yaml": recipe})
    with pytest.raises(UsageError, match=r"tsipkg.yaml:5: .*no regular expression"):
        open_project(start=tmp_path)


@pytest.mark.full
def test_a_backend_opened_from_beside_the_program_ships_and_loads(tool, tmp_path):
    tool("arm-gcc14")
    project = {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.16)
            project(app C)
            add_library(backend MODULE backend.c)
            add_executable(probe probe.c)
            target_link_libraries(probe dl)
        """,
        "backend.c": PLUGIN,
        "probe.c": PROBE,
        "tsipkg.yaml": """
            extends: linux
            name: app
            version: 1
            steps: {native: {kind: cmake, ship: [probe, backend]}}
            smoke:
              checks:
                backend:
                  run: probe open ${bundle}/libbackend.so
                  expect: opened
                  loads: [libbackend.so]
        """,
    }
    tsipkg(checkout(tmp_path, project), "smoke")
    results = [read_result(archive) for archive in sorted(tmp_path.glob("dist/*.tar.gz"))]
    assert [msgspec.structs.astuple(result)[1:6] for result in results] == [
        (True, "emulated", "cortex-a53", ("probe",), ("libbackend.so",)),
        (True, "host", "", ("probe",), ("libbackend.so",)),
    ]
