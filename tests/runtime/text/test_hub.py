import os
import resource
import subprocess
import sys

import huggingface_hub
import pytest

from tests.runtime.text.checkpoints import write_checkpoint
from tsirt.errors import TsirtError
from tsirt.header import read_header
from tsirt.hub import resolve_model

RESOLVE = """
import sys, pathlib, tsirt.hub
print(tsirt.hub.resolve_model(sys.argv[1], pathlib.Path(sys.argv[2])))
print(*{"numpy", "gguf", "huggingface_hub"} & set(sys.modules), end="")
"""


@pytest.fixture
def folder(tmp_path):
    write_checkpoint(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def start(model, cache, **options):
    argv = [sys.executable, "-B", "-c", RESOLVE, model, cache]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, text=True, **pipes, **options)


def files(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]


def test_a_file_is_used_where_it_is(tiny, cache):
    assert resolve_model(str(tiny), cache) == tiny
    assert not cache.exists()


@pytest.mark.parametrize(
    "name", ["models/typo.GGUF", "typo", "./a/b", "a/b/c", "~nobody-at-all/x", ""]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(name, cache, monkeypatch):
    monkeypatch.delattr("tsirt.hub._download")
    with pytest.raises(TsirtError, match="no model at"):
        resolve_model(name, cache)


def test_a_folder_is_converted_again_only_when_it_changes(folder, cache):
    first = resolve_model(str(folder), cache)
    written = first.stat().st_mtime_ns
    assert resolve_model(str(folder), cache).stat().st_mtime_ns == written
    config = folder / "config.json"
    status = config.stat()
    config.write_text(config.read_text().replace("500", "900"))
    os.utime(config, ns=(status.st_atime_ns, status.st_mtime_ns))
    second = resolve_model(str(folder), cache)
    assert read_header(second).metadata["llama.rope.freq_base"] == 900
    assert files(cache) == [second]


def test_a_cached_hub_model_needs_no_network_and_no_heavy_import(folder, cache, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: folder)
    model = resolve_model("owner/model", cache)
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert start("owner/model", cache, env=offline).communicate() == (f"{model}\n", "")


def test_the_weights_of_an_unsupported_model_are_not_fetched(folder, cache, monkeypatch):
    (folder / "config.json").write_text('{"model_type": "bert"}')
    asked = []

    def download(name, allow_patterns, ignore_patterns):
        asked.extend(allow_patterns)
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(TsirtError, match="type 'bert'"):
        resolve_model("owner/model", cache)
    assert asked == ["config.json"]


def test_a_failed_download_is_explained(cache, monkeypatch):
    def refuse(name, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(TsirtError, match=r"owner/model is no file or folder.*: no route"):
        resolve_model("owner/model", cache)
    assert files(cache) == []


@pytest.mark.parametrize("size", [0, 100, -1])
def test_a_cached_file_that_was_cut_short_is_made_again(folder, cache, size):
    model = resolve_model(str(folder), cache)
    whole = model.read_bytes()
    model.write_bytes(whole[:size])
    assert resolve_model(str(folder), cache).read_bytes() == whole


def test_two_runs_at_once_convert_once(folder, cache):
    results = [run.communicate() for run in [start(folder, cache), start(folder, cache)]]
    assert sum("converting" in errors for _, errors in results) == 1
    assert {output.splitlines()[0] for output, _ in results} == set(map(str, files(cache)))


def test_a_full_disk_leaves_nothing_and_the_next_run_completes(folder, cache):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert "cannot write" in start(folder, cache, preexec_fn=small_disk).communicate()[1]
    assert files(cache) == []
    assert [resolve_model(str(folder), cache)] == files(cache)
