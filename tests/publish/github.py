"""A stand-in for the part of GitHub's REST API that releases use, on loopback."""

import hashlib
import http.server
import itertools
import json
import re
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "stand-in-token-1234"
REPOSITORY = "example/fork"


class GitHub(http.server.ThreadingHTTPServer):
    """`faults` holds (pattern, fault) pairs. Each spoils one request whose line matches.

    A fault is (status, headers, message), or one of: `starter` (502, leaving an empty asset),
    `cut` (hang up part-way through the body), `lost` (do it, then hang up), `flip` (store other
    bytes).
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.releases, self.assets, self.tags = [], [], {}
        self.faults, self.requests = [], []
        self.ids, self.digests, self.page_size = itertools.count(1), True, 4

    def add_release(self, **fields):
        number = next(self.ids)
        defaults = {
            "id": number,
            "draft": False,
            "body": None,
            "target_commitish": "main",
            "html_url": f"{self.url}/page/{number}",
            "upload_url": f"{self.url}/uploads/{number}/assets{{?name,label}}",
        }
        self.releases.append(defaults | fields)
        return self.releases[-1]

    def add_asset(self, release, name, data, state="uploaded"):
        asset = {"id": next(self.ids), "release": release, "name": name, "state": state}
        self.assets.append(asset | {"data": data})
        return self.assets[-1]

    def files(self):
        return {asset["name"]: asset["data"] for asset in self.assets}

    def writes(self):
        return [line for line in self.requests if not line.startswith("GET")]

    def shown(self, asset):
        digest = f"sha256:{hashlib.sha256(asset['data']).hexdigest()}" if self.digests else None
        return {**asset, "data": None, "size": len(asset["data"]), "digest": digest}


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        hub, line = self.server, f"{self.command} {self.path}"
        hub.requests.append(line)
        spoiler = next((each for each in hub.faults if re.search(each[0], line)), None)
        if spoiler:
            hub.faults.remove(spoiler)
        fault = spoiler and spoiler[1]
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length // 2 if fault == "cut" else length)
        if isinstance(fault, tuple):
            status, headers, reply = fault[0], fault[1], {"message": fault[2]}
        elif self.path.startswith("/storage/"):
            status, headers, reply = 200, {}, self.find(hub.assets, self.path)["data"]
        elif self.headers["Authorization"] != f"Bearer {TOKEN}":
            said = f"Bad credentials: {self.headers['Authorization']}"
            status, headers, reply = 401, {}, {"message": said}
        else:
            status, headers, reply = self.route(body, fault)
        if fault not in ("cut", "lost"):
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(data)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any

    @staticmethod
    def find(among, path):
        number = int(re.search(r"/(\d+)", path)[1])
        return next(each for each in among if each["id"] == number)

    def page(self, items, path, query):
        size, number = self.server.page_size, int(query.get("page", ["1"])[0])
        link = {"Link": f'<{self.server.url}{path}?page={number + 1}>; rel="next"'}
        return 200, link if items[number * size :] else {}, items[(number - 1) * size :][:size]

    def route(self, body, fault):
        hub, (_, _, full, query, _) = self.server, urlsplit(self.path)
        path, query = unquote(full).removeprefix(f"/repos/{REPOSITORY}"), parse_qs(query)
        tag = path.partition("/tags/")[2]
        match self.command, "/tags/" if tag else re.sub(r"\d+", "N", path):
            case "GET", "/tags/" if path.startswith("/git/matching-refs/"):
                return 200, {}, [{"ref": f"refs/tags/{t}"} for t in hub.tags if t.startswith(tag)]
            case "GET", "/tags/" if path.startswith("/commits/"):
                return 200, {}, {"sha": hub.tags[tag]}
            case "GET", "/releases":
                return self.page(hub.releases[::-1], full, query)
            case "POST", "/releases":
                return 201, {}, hub.add_release(**json.loads(body))
            case "GET", "/releases/N":
                return 200, {}, self.find(hub.releases, path)
            case "PATCH", "/releases/N":
                release = self.find(hub.releases, path)
                release |= json.loads(body)
                if not release["draft"]:
                    hub.tags.setdefault(release["tag_name"], release["target_commitish"])
                return 200, {}, release
            case "GET", "/releases/N/assets":
                release = self.find(hub.releases, path)["id"]
                own = [hub.shown(asset) for asset in hub.assets if asset["release"] == release]
                return self.page(own, full, query)
            case "GET", "/releases/assets/N" if "octet-stream" in self.headers["Accept"]:
                return 302, {"Location": f"/storage/{self.find(hub.assets, path)['id']}"}, b""
            case "DELETE", "/releases/assets/N":
                hub.assets.remove(self.find(hub.assets, path))
                return 204, {}, b""
            case "POST", "/uploads/N/assets" if self.headers["Content-Type"]:
                release, name = self.find(hub.releases, path)["id"], query["name"][0]
                if any((a["release"], a["name"]) == (release, name) for a in hub.assets):
                    errors = [{"code": "already_exists"}]
                    return 422, {}, {"message": "Validation Failed", "errors": errors}
                if fault in ("starter", "cut"):
                    hub.add_asset(release, name, b"", "starter")
                    return 502, {}, b"<html>Bad Gateway"
                data = body[::-1] if fault == "flip" else body
                return 201, {}, hub.shown(hub.add_asset(release, name, data))
        return 404, {}, {"message": "Not Found"}
