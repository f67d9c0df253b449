"""Publishing to GitHub Releases: a draft is filled and checked, and only then made public."""

import hashlib
import re
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

import msgspec
import requests

from tsipkg import progress
from tsipkg.bundle.manifest import MANIFEST_SUFFIX
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.publish.github_api import Api, TransientError, retrying
from tsipkg.publish.release import Asset, Release, Shipment, still_to_ship, strays
from tsipkg.publish.versions import is_prerelease

MAX_ASSET_BYTES = 2 << 30


class _Page(msgspec.Struct):
    id: int
    tag_name: str
    draft: bool
    upload_url: str
    html_url: str
    target_commitish: str = ""
    body: str | None = None


class _Upload(msgspec.Struct):
    id: int
    name: str
    state: str
    size: int
    digest: str | None = None


class _Ref(msgspec.Struct):
    ref: str


class _Commit(msgspec.Struct):
    sha: str


@dataclass(frozen=True)
class _Repository:
    api: Api
    path: str

    def find(self, tag: str) -> _Page | None:
        # The look-up by tag does not show drafts.
        pages = self.api.pages(f"{self.path}/releases", list[_Page])
        found = [page for page in pages if page.tag_name == tag]
        return min(found, key=lambda page: (page.draft, page.id), default=None)

    def tagged_commit(self, tag: str) -> str | None:
        refs = self.api.pages(f"{self.path}/git/matching-refs/tags/{quote(tag)}", list[_Ref])
        if all(each.ref != f"refs/tags/{tag}" for each in refs):
            return None
        return self.api.call("GET", f"{self.path}/commits/tags/{quote(tag)}", _Commit).sha

    def uploads(self, page: _Page) -> dict[str, _Upload]:
        found = self.api.pages(f"{self.path}/releases/{page.id}/assets", list[_Upload])
        return {upload.name: upload for upload in found}

    def sha256(self, upload: _Upload) -> str:
        if upload.digest and upload.digest.startswith("sha256:"):
            return upload.digest.removeprefix("sha256:")
        # Older assets and Enterprise servers have no digest.
        url, digest = f"{self.path}/releases/assets/{upload.id}", hashlib.sha256()
        accept = {"Accept": "application/octet-stream"}
        with self.api.send("GET", url, headers=accept, stream=True) as response:
            try:
                for block in response.iter_content(1 << 20):
                    digest.update(block)
            except requests.RequestException:
                raise TransientError(f"the download of {upload.name} was cut short") from None
        return digest.hexdigest()

    def holdings(self, page: _Page, release: Release) -> dict[str, str]:
        """The sha256 of those of the release's files that are there whole."""
        uploads = self.uploads(page)
        return {
            asset.name: self.sha256(upload)
            for asset in release.assets
            if (upload := uploads.get(asset.name)) and upload.state == "uploaded"
        }

    def is_draft(self, page: _Page) -> bool:
        return self.api.call("GET", f"{self.path}/releases/{page.id}", _Page).draft

    def delete(self, upload: _Upload) -> None:
        self.api.send("DELETE", f"{self.path}/releases/assets/{upload.id}")

    def tidy(self, page: _Page, release: Release, held: dict[str, str]) -> None:
        """Delete what an unfinished run left for other bytes, or in a draft for another commit."""
        uploads = self.uploads(page)
        doomed = set(strays(release, list(uploads), held))
        if page.draft and release.commit and page.target_commitish != release.commit:
            manifests = (name for name in uploads if name.endswith(MANIFEST_SUFFIX))
            archives = {name.removesuffix(MANIFEST_SUFFIX) for name in manifests}
            others = tuple(archives - set(release.archives))
            doomed |= {name for name in uploads if name.startswith(others)}
        # A manifest goes last, as it is what shows the others to be ours.
        for name in sorted(doomed, key=lambda name: name.endswith(MANIFEST_SUFFIX)):
            self.delete(uploads[name])

    def upload(self, page: _Page, asset: Asset) -> None:
        if earlier := self.uploads(page).get(asset.name):
            if earlier.state == "uploaded":
                if self.sha256(earlier) == asset.sha256:
                    return
                if asset.name == asset.subject and not self.is_draft(page):
                    raise TsipkgError(
                        f"another run has just released {asset.name} with other bytes",
                        "Package with a new --version.",
                    )
            self.delete(earlier)
        with asset.path.open("rb") as content:
            made = self.api.call(
                "POST",
                page.upload_url.partition("{")[0],
                _Upload,
                params={"name": asset.name},
                headers={"Content-Type": "application/octet-stream"},
                data=content,
            )
        if made.name != asset.name or self.sha256(made) != asset.sha256:
            self.delete(made)
            raise TransientError(f"{asset.name} arrived with another name or other bytes")


def _check_assets(release: Release) -> None:
    for asset in release.assets:
        if not re.fullmatch(r"[\w+-][\w.+-]*(?<!\.)", asset.name, re.ASCII):
            raise UsageError(
                f"GitHub would rename {asset.name}, and the installer would not find it",
                "Keep to A-Z, a-z, digits and . _ + - in the name, the version and `bundle.names`.",
            )
        if asset.path.stat().st_size >= MAX_ASSET_BYTES:
            raise TsipkgError(
                f"{asset.name} is past GitHub's limit of 2 GiB for a file", "Publish to a folder."
            )


def _tag(repository: _Repository, release: Release) -> str:
    """`v1.2`, or `1.2` where the repository has that tag. A tag must name what was built."""
    version = release.version.replace("~", "-")
    names = [f"v{version}", version] if version[0].isdigit() else [version]
    for name in names:
        if commit := repository.tagged_commit(name):
            if release.commit and commit != release.commit:
                raise TsipkgError(
                    f"the tag {name} is commit {commit[:12]}, "
                    f"but the archives were built from {release.commit[:12]}",
                    "Package the tagged commit, or package with a new --version.",
                )
            return name
    return names[0]


def _described(page: _Page | None, release: Release) -> str:
    """The page's own text stays. A line of ours is added once, and renewed in a draft."""
    lines = ((page and page.body) or "").splitlines()
    for line in release.notes:
        start = line.partition("`: ")[0] + "`: "
        earlier = next((n for n, old in enumerate(lines) if old.startswith(start)), None)
        if earlier is None:
            lines.append(line)
        elif page and page.draft:
            lines[earlier] = line
    return "\n".join(lines)


def publish_to_github(release: Release, name: str, dry_run: bool = False) -> Shipment:
    """`name` is `OWNER/REPO`."""
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", name, re.ASCII):
        raise UsageError(f"'{name}' is no GitHub repository", "Write --to github:OWNER/REPO.")
    _check_assets(release)
    with closing(Api()) as api:
        repository = _Repository(api, f"/repos/{name}")
        tag = retrying(partial(_tag, repository, release))
        page = retrying(partial(repository.find, tag))
        held = retrying(partial(repository.holdings, page, release)) if page else {}
        if page and not page.draft:
            missing = still_to_ship(release, held, page.html_url)
        else:
            held = {a.name: a.sha256 for a in release.assets if held.get(a.name) == a.sha256}
            missing = [asset for asset in release.assets if asset.name not in held]
        if dry_run:
            return Shipment(page.html_url if page else f"github:{name} {tag}", missing)

        fields: dict[str, object] = {"tag_name": tag}
        if release.commit:
            fields["target_commitish"] = release.commit
        draft = fields | {
            "name": f"{release.name} {release.version}",
            "draft": True,
            "prerelease": is_prerelease(release.version),
        }
        create = partial(api.call, "POST", f"{repository.path}/releases", _Page, json=draft)
        # A request that failed may have made the draft all the same.
        page = page or retrying(lambda: repository.find(tag) or create())
        retrying(partial(repository.tidy, page, release, held))
        with progress.activity(f"Uploading to {name}") as work:
            for done, asset in enumerate(missing):
                work.advance(done, len(missing), asset.name)
                retrying(partial(repository.upload, page, asset))
        body = _described(page, release)
        if page.draft or body.splitlines() != (page.body or "").splitlines():
            change: dict[str, object] = {"body": body}
            if page.draft:
                # "legacy" picks the latest release by version, so a backport does not become it.
                change |= fields | {"draft": False, "make_latest": "legacy"}
            url = f"{repository.path}/releases/{page.id}"
            page = retrying(partial(api.call, "PATCH", url, _Page, json=change))
        return Shipment(page.html_url, missing)
