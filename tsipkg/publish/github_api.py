"""Requests to GitHub's REST API, with the waiting and paging that its documentation asks for."""

import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests

from tsipkg import progress
from tsipkg.errors import TsipkgError, UsageError

Reply = TypeVar("Reply")

ATTEMPTS = 6
MAX_WAIT_SECONDS = 15 * 60
TIMEOUT_SECONDS = (30, 300)
LOOPBACK = ("127.0.0.1", "::1", "localhost")
_REMEDIES = {
    401: "The token is wrong or has expired.",
    403: "The token needs write access to the repository's contents.",
    404: "Check OWNER/REPO, and that the token has write access to its contents.",
}


class TransientError(TsipkgError):
    """The request may or may not have taken effect. `wait` is what a rate limit asks for."""

    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause, "Run the same command later; it goes on from where it stopped.")
        self.wait = wait


def retrying(step: Callable[[], Reply]) -> Reply:
    """Repeat `step` after a transient failure. It must look at what exists before it writes."""
    for attempt in itertools.count(1):
        try:
            return step()
        except TransientError as error:
            wait = 2 ** (attempt - 1) if error.wait is None else error.wait
            if attempt == ATTEMPTS or wait > MAX_WAIT_SECONDS:
                raise
            progress.note(f"{error.cause}; trying again in {wait:.0f} s")
            time.sleep(wait)
    raise AssertionError


def _token() -> str:
    token = (os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN") or "").strip()
    # requests would quote a malformed header in its error.
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError(
            "the GitHub token has a space or a character that no token has"
            if token
            else "there is no GitHub token",
            "Set GITHUB_TOKEN or GH_TOKEN to one with write access to the repository's contents.",
        )
    return token


class Api:
    """The API at GITHUB_API_URL, which Actions sets, or else github.com's."""

    def __init__(self) -> None:
        self.base = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").strip()
        self.base = self.base.rstrip("/")
        self._token = _token()
        self._session = requests.Session()
        # As `auth` rather than a header, which an entry in ~/.netrc would replace.
        self._session.auth = self._authorise
        self._session.headers.update(
            {
                "Accept": "application/vnd.github+json",
                "X-GitHub-Api-Version": "2022-11-28",
                "User-Agent": "tsipkg",
            }
        )
        self._next_write = 0.0
        self._limits_met = 0

    def close(self) -> None:
        self._session.close()

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def send(self, method: str, url: str, **options: Any) -> requests.Response:
        """One try. `url` is a path of the API, or an address that the API gave."""
        url = self.base + url if url.startswith("/") else url
        parts = urlsplit(url)
        if parts.scheme != "https" and not (parts.scheme == "http" and parts.hostname in LOOPBACK):
            raise UsageError(
                f"{url} is no https address, so the token is not sent there",
                "Set GITHUB_API_URL to the API's https address, or unset it.",
            )
        what = f"{method} {parts.path}"
        progress.detail(what)
        if method != "GET" and parts.hostname not in LOOPBACK:
            # GitHub asks for a second between writes, or its secondary rate limit sets in.
            time.sleep(max(0, self._next_write - time.monotonic()))
        try:
            response = self._session.request(
                method, url, timeout=TIMEOUT_SECONDS, allow_redirects=method == "GET", **options
            )
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise TsipkgError(
                    f"the certificate of {parts.hostname} is not trusted",
                    "For a private authority, set REQUESTS_CA_BUNDLE.",
                ) from None
            raise TransientError(f"the connection to {parts.hostname} broke in {what}") from None
        except requests.RequestException as error:
            raise TransientError(
                f"{parts.hostname} gave no whole answer to {what} ({type(error).__name__})"
            ) from None
        finally:
            if method != "GET":
                self._next_write = time.monotonic() + 1
        if response.status_code >= 300:
            raise self._failure(what, response)
        return response

    def _failure(self, what: str, response: requests.Response) -> TsipkgError:
        status = response.status_code
        said = _complaint(response).replace(self._token, "***")
        cause = f"GitHub answered {what} with {status}: {said}"
        if status in (403, 429) and (wait := self._rate_limit(response, said)) is not None:
            return TransientError(f"GitHub's rate limit holds for {wait:.0f} s", wait)
        if status >= 500 or "already_exists" in said:
            return TransientError(cause)
        if status < 400:
            return TsipkgError(cause, "The repository has moved. Give its new OWNER/REPO.")
        if "target_commitish" in said:
            return TsipkgError(cause, "Push the commit that was built to that repository first.")
        return TsipkgError(cause, _REMEDIES.get(status, ""))

    def _rate_limit(self, response: requests.Response, said: str) -> float | None:
        headers = response.headers
        if (after := headers.get("Retry-After", "")).isdecimal():
            return int(after)
        reset = headers.get("X-RateLimit-Reset", "")
        if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            return max(int(reset) - time.time(), 0) + 1
        if response.status_code == 429 or "rate limit" in said.lower():
            self._limits_met += 1
            return 30.0 * (1 << self._limits_met)
        return None

    def call(self, method: str, url: str, kind: type[Reply], **options: Any) -> Reply:
        return _decoded(self.send(method, url, **options), kind)

    def pages(self, url: str, kind: type[list[Reply]]) -> Iterator[Reply]:
        """Every item of a list, by the `Link` header."""
        following: str | None = f"{url}?per_page=100"
        while following:
            response = self.send("GET", following)
            yield from _decoded(response, kind)
            following = response.links.get("next", {}).get("url")


def _complaint(response: requests.Response) -> str:
    try:
        body = response.json()
        return " ".join(str(body[part]) for part in ("message", "errors") if part in body)
    except (ValueError, TypeError):
        return response.reason


def _decoded(response: requests.Response, kind: type[Reply]) -> Reply:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except (ValueError, msgspec.DecodeError) as error:
        raise TsipkgError(
            f"{urlsplit(response.url).netloc} does not answer as GitHub's API does: {error}",
            "Check GITHUB_API_URL and your proxy. An Enterprise server's address ends in /api/v3.",
        ) from None
