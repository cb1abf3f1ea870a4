"""A stand-in for the Hugging Face Hub and its storage, which huggingface_hub accepts."""

import base64
import collections
import contextlib
import hashlib
import http.server
import json
import re
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.support.servers import serving

TOKEN, STRANGER = "hf_ownerSecret0123456789", "hf_strangerSecret0123456789"
_IN_LFS = re.compile(r".*\.(safetensors|bin|data-\d+-of-\d+)")
_API = re.compile(
    r"/api/(\w+s)/(.+?)(?:/(revision|tree|paths-info|preupload|commit)/([^/]+)(?:/(.*))?)?"
)
_DOWNLOAD = re.compile(r"/(?:(datasets|spaces)/)?(.+?)/(resolve)/([^/]+)/(.+)")


class Request(NamedTuple):
    method: str
    path: str
    token: str
    to_storage: bool


class Refusal(Exception):
    def __init__(self, status, code="", message="", **headers):
        self.reply = status, {"X-Error-Code": code, "X-Error-Message": message, **headers}, b"{}"


class Blob:
    def __init__(self, name, content):
        self.content, self.size = content, len(content)
        self.sha256 = hashlib.sha256(content).hexdigest() if _IN_LFS.fullmatch(name) else None
        in_git = self.sha256.encode() if self.sha256 else content
        self.oid = hashlib.sha1(b"blob %d\0" % len(in_git) + in_git).hexdigest()


class Repository:
    def __init__(self, access):
        self.access, self.branches, self.commits = access, {}, {}

    def commit(self, files, branch="main"):
        """None deletes a file. Returns the commit."""
        tree = dict(self.commits.get(self.branches.get(branch), {}))
        tree |= {name: data is not None and Blob(name, data) for name, data in files.items()}
        commit = hashlib.sha1(b"%d %d" % (id(self), len(self.commits))).hexdigest()
        self.commits[commit] = {name: blob for name, blob in tree.items() if blob}
        self.branches[branch] = commit
        return commit

    def files(self, branch="main"):
        return {name: blob.content for name, blob in self.commits[self.branches[branch]].items()}


def _json(value, **headers):
    return 200, {"Content-Type": "application/json", **headers}, json.dumps(value).encode()


def _items(tree, hidden=False):
    items = {}
    for name, blob in tree.items():
        for folder in (name[:at] for at, char in enumerate(name) if char == "/"):
            items[folder] = {"type": "directory", "oid": "0" * 40, "size": 0, "path": folder}
        items[name] = {"type": "file", "oid": blob.oid, "size": blob.size, "path": name}
        if blob.sha256:
            oid = "*" * 64 if hidden else blob.sha256
            items[name]["lfs"] = {"oid": oid, "size": blob.size, "pointerSize": 133}
    return items


def _ranged(content, headers, **extra):
    if not (match := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", ""))):
        return 200, extra, content
    start, end = int(match[1]), min(int(match[2] or len(content)) + 1, len(content))
    if start >= len(content):
        raise Refusal(416)
    extent = f"bytes {start}-{end - 1}/{len(content)}"
    return 206, {"Content-Range": extent, **extra}, memoryview(content)[start:end]


class FakeHub:
    def __init__(self):
        self.url = self.storage_url = ""
        self.reset()

    def reset(self):
        self.repositories, self.requests, self._stored = {}, [], {}
        self.sent = collections.deque()  # The size of each body.
        self.rule = lambda request: None  # It sees each request first, and may raise a Refusal.
        self.signature, self.page_size = 0, 1000  # A new signature makes earlier URLs expire.

    def create(self, name, files, access="public", kind="models"):
        repository = self.repositories[kind, name] = Repository(access)
        repository.commit(files)
        return repository

    def answer(self, request, query, headers, body):
        self.requests.append(request)
        self.rule(request)
        if request.to_storage:
            if query.get("signature") != [str(self.signature)]:
                raise Refusal(403)
            content = self._stored[request.path[1:]].content
            return _ranged(content, headers, ETag=f'"{self.signature}"')
        if request.token not in ("", TOKEN, STRANGER):
            raise Refusal(401, "", "Invalid credentials in Authorization header")
        if request.path == "/api/validate-yaml":
            return _json({})
        if not (match := _API.fullmatch(request.path) or _DOWNLOAD.fullmatch(request.path)):
            raise Refusal(404)
        kind, name, action, revision, inner = (unquote(part or "") for part in match.groups())
        repository = self.repositories.get((kind or "models", name))
        is_owner = request.token == TOKEN
        if not repository or (repository.access == "private" and not is_owner):
            if request.token:
                raise Refusal(404, "RepoNotFound", "Repository not found")
            raise Refusal(401, "", "Invalid username or password.")
        commit = repository.branches.get(revision or "main", revision)
        if (tree := repository.commits.get(commit)) is None:
            raise Refusal(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        is_barred = repository.access == "gated" and not is_owner
        if action in ("", "revision"):
            return _json({"id": name, "sha": commit, "siblings": [{"rfilename": n} for n in tree]})
        if action == "tree":
            return self._list(request, _items(tree, is_barred), inner, query)
        if action == "paths-info":
            paths = parse_qs(body.decode())["paths"]
            return _json([item for path, item in _items(tree).items() if path in paths])
        if action == "resolve":
            if is_barred:
                status = 403 if request.token else 401
                raise Refusal(status, "GatedRepo", f"Access to model {name} is restricted.")
            return self._download(tree.get(inner), commit, headers)
        if not is_owner:
            raise Refusal(403 if request.token else 401)
        return self._write(repository, action, revision, body)

    def _list(self, request, items, folder, query):
        if folder and items.get(folder, {}).get("type") != "directory":
            raise Refusal(404, "EntryNotFound")
        start, deep = f"{folder}/" if folder else "", query["recursive"][0].lower() == "true"
        below = [n for n in items if n.startswith(start) and (deep or "/" not in n[len(start) :])]
        first = int(query.get("cursor", [0])[0])
        last, more = first + self.page_size, {}
        if last < len(below):
            more["Link"] = f'<{self.url}{request.path}?recursive={deep}&cursor={last}>; rel="next"'
        return _json([items[name] for name in below[first:last]], **more)

    def _download(self, blob, commit, headers):
        if not blob:
            raise Refusal(404, "EntryNotFound", **{"X-Repo-Commit": commit})
        known = {"X-Repo-Commit": commit, "ETag": f'"{blob.oid}"'}
        if not blob.sha256:
            return _ranged(blob.content, headers, **known)
        self._stored[blob.sha256] = blob
        known |= {"X-Linked-Etag": f'"{blob.sha256}"', "X-Linked-Size": str(blob.size)}
        location = f"{self.storage_url}/{blob.sha256}?signature={self.signature}"
        return 302, {"Location": location, **known}, b""

    def _write(self, repository, action, branch, body):
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return _json(
                {"files": [{"path": f["path"], **mode} for f in json.loads(body)["files"]]}
            )
        changes = [json.loads(line)["value"] for line in body.splitlines()[1:]]
        files = {
            each["path"]: base64.b64decode(each["content"]) if "content" in each else None
            for each in changes
        }
        commit = repository.commit(files, branch)
        return _json({"commitOid": commit, "commitUrl": f"{self.url}/org/name/commit/{commit}"})

    def environment(self, home):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        }


def _handler(hub, to_storage):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *_):
            pass

        def do_GET(self):
            url = urlsplit(self.path)
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            request = Request(self.command, url.path, token, to_storage)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                status, headers, content = hub.answer(
                    request, parse_qs(url.query), self.headers, body
                )
            except Refusal as refusal:
                status, headers, content = refusal.reply
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(content))}.items():
                self.send_header(name, quote(value, safe=bytes(range(32, 127))))
            self.end_headers()
            if self.command != "HEAD":
                hub.sent.append(len(content))
                self.wfile.write(content)

        do_HEAD = do_POST = do_GET

    return Handler


@contextlib.contextmanager
def fake_hub():
    hub = FakeHub()
    with serving(_handler(hub, False)) as hub.url, serving(_handler(hub, True)) as hub.storage_url:
        yield hub
