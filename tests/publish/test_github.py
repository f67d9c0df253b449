import threading
import time
from types import SimpleNamespace

import pytest

from tests.install.boards import COMMIT, ELSEWHERE, pack
from tests.projects import tsipkg
from tests.publish.github import REPOSITORY, TOKEN, GitHub
from tests.publish.releases import passed, smoked
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.publish import github_api
from tsipkg.publish.github import publish_to_github
from tsipkg.publish.release import gathered
from tsipkg.source.tree import SourceRecord

ARCHIVE = r"POST .*name=demo-1.tz$"


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    with GitHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("GITHUB_TOKEN", f"{TOKEN}\r\n")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("GH_TOKEN", raising=False)
        server.waits = []
        clock = SimpleNamespace(
            sleep=server.waits.append, time=lambda: 1000, monotonic=time.monotonic
        )
        monkeypatch.setattr(github_api, "time", clock)
        yield server
        server.shutdown()


def publish(*packaged, dry_run=False, repository=REPOSITORY, **options):
    with gathered(packaged, **options) as release:
        expected = {asset.name: asset.path.read_bytes() for asset in release.assets}
        publish_to_github(release, repository, dry_run)
    return expected


def test_draft_first_and_public_last(hub, tmp_path):
    archives = passed(tmp_path), passed(tmp_path, arch=ELSEWHERE)
    publish(*archives, dry_run=True)
    assert hub.writes() == []
    assert publish(*archives) == hub.files()
    assert [line.split()[0] for line in hub.writes()] == ["POST"] * 12 + ["PATCH"]
    [release] = hub.releases
    assert (release["draft"], release["prerelease"], hub.tags) == (False, False, {"v1": COMMIT})
    assert all(each.sha256 in release["body"] for each in archives)


@pytest.mark.parametrize("digests", [True, False])
def test_every_passing_fault_is_ridden_out(hub, tmp_path, digests):
    hub.digests = digests
    hub.faults = [
        ("GET .*/releases", (503, {}, "down")),
        ("POST .*/releases$", "lost"),
        ("POST .*install.sh", (403, {"Retry-After": 7}, "secondary rate limit")),
        (
            "POST .*manifest",
            (403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1041}, "limit"),
        ),
        ("POST .*cdx", (403, {}, "You have exceeded a secondary rate limit")),
        *((ARCHIVE, fault) for fault in ("starter", "cut", "flip", "lost")),
        ("PATCH", "lost"),
    ]
    assert publish(passed(tmp_path)) == hub.files()
    assert hub.faults == []
    assert [release["draft"] for release in hub.releases] == [False]
    assert hub.waits == [1, 1, 7, 42, 60, 1, 2, 4, 8, 1]


def test_a_run_that_fails_part_way_stays_a_draft_and_the_next_finishes(hub, tmp_path):
    packaged = passed(tmp_path)
    hub.faults = [(ARCHIVE, "starter")] * github_api.ATTEMPTS
    with pytest.raises(TsipkgError, match="502"):
        publish(packaged)
    [draft] = hub.releases
    assert draft["draft"]
    assert hub.tags == {}
    for number in range(9):
        hub.add_release(tag_name=f"v1.{number}")
    hub.requests.clear()
    assert publish(packaged) == hub.files()
    assert [line.split()[0] for line in hub.writes()] == ["DELETE", "POST", "PATCH"]
    assert not draft["draft"]


def test_a_draft_of_an_earlier_commit_is_renewed_but_for_what_people_added(hub, tmp_path):
    source = SourceRecord(commit="a" * 40)
    earlier = [
        smoked(pack(tmp_path / "earlier", source=source, **arch), where="host")
        for arch in ({}, {"arch": ELSEWHERE})
    ]
    hub.faults = [("PATCH", (403, {}, "Resource not accessible"))]
    with pytest.raises(TsipkgError, match="write access"):
        publish(*earlier, waiver="no board")
    [draft] = hub.releases
    draft["body"] = "Our own notes"
    hub.add_asset(draft["id"], "slides.pdf", b"ours")
    assert publish(passed(tmp_path)) | {"slides.pdf": b"ours"} == hub.files()
    assert draft["body"].startswith("Our own notes\n")
    assert hub.tags == {"v1": COMMIT}


def test_a_released_version_may_grow_but_is_never_replaced(hub, tmp_path):
    packaged = passed(tmp_path)
    before = publish(packaged)
    hub.requests.clear()
    publish(smoked(packaged, finished="later"))
    with pytest.raises(TsipkgError, match="never replaced"):
        publish(passed(tmp_path, more={"new": "file"}))
    assert hub.writes() == []
    later = smoked(pack(tmp_path, arch=ELSEWHERE), where="emulated")
    publish(later, waiver="ask `@all`\n<b>why</b>")
    assert hub.files().items() > before.items()
    assert f"{later.archive.name}.waiver.json" in hub.files()
    assert "by this waiver: `ask '@all' <b>why</b>`" in hub.releases[0]["body"].splitlines()[1]


def test_the_tag_must_name_the_commit_that_was_built(hub, tmp_path):
    hub.tags = {"v1": "b" * 40, "2.0-rc1": COMMIT, "v2.0-rc10": "b" * 40}
    with pytest.raises(TsipkgError, match="the tag v1 is commit bbbb"):
        publish(passed(tmp_path))
    publish(passed(tmp_path, "2.0-rc1"))
    assert [(r["tag_name"], r["prerelease"]) for r in hub.releases] == [("2.0-rc1", True)]


def test_lasting_faults_are_not_retried(hub, tmp_path, monkeypatch):
    packaged = passed(tmp_path)
    with pytest.raises(TsipkgError, match="Check OWNER/REPO"):
        publish(packaged, repository="example/other")
    with pytest.raises(UsageError, match="no GitHub repository"):
        publish(packaged, repository="example/..")
    with pytest.raises(UsageError, match="would rename"):
        publish(passed(tmp_path, "1~1"))
    hub.faults = [("GET", (429, {"Retry-After": 3600}, "slow down"))]
    with pytest.raises(TsipkgError, match="holds for 3600 s"):
        publish(packaged)
    monkeypatch.setenv("GITHUB_API_URL", hub.url.replace("http", "ftp"))
    with pytest.raises(UsageError, match="no https address"):
        publish(packaged)
    assert hub.waits == hub.writes() == []


def test_the_token_is_in_no_output_and_no_file(hub, tmp_path):
    words = "publish", "--verbose", "--to", f"github:{REPOSITORY}"
    words += "--bundle", passed(tmp_path).archive
    (tmp_path / "netrc").write_text("default login someone password else\n")
    hub.faults = [(ARCHIVE, (502, {}, f"upstream refused {TOKEN}"))]
    said = tsipkg(tmp_path, *words, env={"NETRC": tmp_path / "netrc"})
    assert f"demo 1 is at {hub.url}/page/1" in said
    said += tsipkg(tmp_path, *words, status=1, env={"GITHUB_TOKEN": f"{TOKEN}-old"})
    said += tsipkg(tmp_path, *words, status=2, env={"GITHUB_TOKEN": f"{TOKEN}\nx"})
    assert "wrong or has expired" in said
    assert TOKEN not in said
    written = [path.read_bytes() for path in tmp_path.iterdir()] + list(hub.files().values())
    assert not any(TOKEN.encode() in data for data in written)
