"""A stand-in for the Hugging Face hub on loopback, which can be made to fail."""

import hashlib
import json
import re
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from huggingface_hub import constants

REPO = "org/repo"
CUT = "cut"  # As a fault: the connection closes halfway through the file.


class LocalHub(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.home = f"http://127.0.0.1:{self.server_port}", home
        self.commits, self.head, self.requests = {}, None, []
        self._faults = []

    def publish(self, folder):
        """Make a folder's files the next commit on main, and return that commit."""
        paths = (path for path in Path(folder).rglob("*") if path.is_file())
        self.head = hashlib.sha1(bytes(len(self.commits))).hexdigest()
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        self.commits[self.head] = {".gitattributes": b"", **files}
        return self.head

    def fail(self, pattern, status, times=1000, headers=None):
        """Answer so many requests whose method and path match a pattern with this status."""
        self._faults.append([pattern, times, status, headers or {}])

    def recover(self):
        self._faults.clear()

    def fault_for(self, request):
        for fault in self._faults:
            if fault[1] and re.search(fault[0], request):
                fault[1] -= 1
                return fault[2:]
        return None, {}

    @property
    def downloaded(self):
        gets = (request for request in self.requests if request.startswith(f"GET /{REPO}/"))
        return {request.split("/", 5)[5] for request in gets}

    @property
    def environment(self):
        """What points another process at this hub."""
        return {"HF_ENDPOINT": self.url, "HF_HOME": str(self.home)}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(self.path.partition("?")[0])
        hub.requests.append(request := f"{self.command} {path}")
        status, headers = hub.fault_for(request)
        listing = re.fullmatch(f"/api/models/{REPO}(?:/revision/(.+))?", path)
        file = re.fullmatch(f"/{REPO}/resolve/([^/]+)/(.+)", path)
        if status not in (None, CUT):
            return self._answer(status, headers)
        if not listing and not file:
            return self._answer(404, {"X-Error-Code": "RepoNotFound"})
        revision = (listing or file)[1]
        commit = hub.head if revision in (None, "main") else revision
        if commit not in hub.commits:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        if listing:
            siblings = [{"rfilename": name} for name in hub.commits[commit]]
            body = json.dumps({"id": REPO, "sha": commit, "siblings": siblings})
            return self._answer(200, {}, body.encode())
        if (body := hub.commits[commit].get(file[2])) is None:
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        return self._answer(206 if start else 200, headers, body[start:], status == CUT)

    do_HEAD = do_GET

    def _answer(self, status, headers, body=b"", is_cut=False):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(home, monkeypatch):
    """Point this process's hub client at a new hub and at nothing else, with no waits to retry."""
    with LocalHub(home) as hub:
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        connect, sleep = socket.create_connection, time.sleep

        def connect_here(address, *arguments, **keywords):
            assert tuple(address) == hub.server_address
            return connect(address, *arguments, **keywords)

        monkeypatch.setattr(socket, "create_connection", connect_here)
        monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.001)))
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
