"""Servers on loopback: a web server that can be made to misbehave, and SeaweedFS for S3."""

import contextlib
import hashlib
import json
import os
import socket
import subprocess
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BUCKET = "photos"
SECRET = "do-not-show-this"


class WebServer(ThreadingHTTPServer):
    """`faults` lists for a path what its next GETs meet: a status, `drop`, `hang` or `endless`."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.files, self.faults = (
            f"http://127.0.0.1:{self.server_port}",
            {},
            defaultdict(list),
        )
        self.has_ranges, self.delay, self.requests = True, 0, []
        self.open_requests = self.most_at_once = 0

    def handle_error(self, request, client_address):
        pass  # Clients hang up when they have enough.

    def gets(self):
        return [path for method, path, _ in self.requests if method == "GET"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append((self.command, self.path, self.headers))
        server.open_requests += 1
        server.most_at_once = max(server.most_at_once, server.open_requests)
        time.sleep(server.delay)
        server.open_requests -= 1
        fault = (
            server.faults[path].pop(0) if server.faults[path] and self.command == "GET" else None
        )
        data = server.files.get(self.path, server.files.get(path))
        if fault == "hang":
            time.sleep(3)
        elif fault == "endless":
            self._begin(200, {"Connection": "close"})
            while True:
                self.wfile.write(bytes(1 << 16))
        elif isinstance(fault, int) or data is None:
            self._begin(fault or 404, {"Content-Length": 0})
        else:
            self._send(data, fault == "drop")

    def _send(self, data, drops):
        start = int(self.headers.get("Range", "0-")[:-1].removeprefix("bytes="))
        start = start if self.server.has_ranges else 0
        headers = {"ETag": hashlib.md5(data).hexdigest(), "Content-Length": len(data) - start}
        headers |= {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self._begin(206 if start else 200, headers)
        if self.command == "GET":
            self.wfile.write(data[start : (start + len(data)) // 2 if drops else None])
            self.close_connection = drops

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


@contextlib.contextmanager
def web_server():
    with WebServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


@contextlib.contextmanager
def seaweedfs(program, folder):
    """Yield the settings of a real S3 server with one bucket, and a client for it.

    The key `admin` may do anything, and `lister` may only list. Anyone may read the bucket `open`.
    """
    import botocore.config
    import botocore.handlers
    import botocore.session

    def identity(name, *actions):
        keys = [] if name == "anonymous" else [{"accessKey": name, "secretKey": SECRET}]
        return {"name": name, "credentials": keys, "actions": actions}

    identities = [identity("admin", "Admin", "Read", "Write", "List"), identity("lister", "List")]
    identities.append(identity("anonymous", "Read:open", "List:open"))
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    command = [program, "server", "-dir=.", "-ip=127.0.0.1", "-s3", "-s3.config=s3.json"]
    command += [f"-{name}={port}" for name, port in zip(names, ports)]
    command += [
        "-master.telemetry=false",
        "-master.peers=none",
        "-s3.port.iceberg=0",
        "-volume.max=30",
    ]
    command += [
        "-master.volumeSizeLimitMB=256",
        "-filer.localSocket=f.sock",
        "-s3.localSocket=s.sock",
    ]
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}",
        "AWS_ACCESS_KEY_ID": "admin",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, stderr=log, stdout=log) as server,
    ):
        try:
            _wait_for(ports[0], server)
            client = botocore.session.Session().create_client(
                "s3", "us-east-1", None, True, None, settings["AWS_ENDPOINT_URL"], "admin", SECRET,
                config=botocore.config.Config(signature_version="s3v4"),
            )  # fmt: skip
            # With this header, an older botocore waits a minute after putting an empty object.
            client.meta.events.unregister("before-call.s3", botocore.handlers.add_expect_header)
            client.create_bucket(Bucket=BUCKET)
            yield settings, client
        finally:
            server.kill()


def _wait_for(port, server):
    for _ in range(1200):
        assert server.poll() is None, "SeaweedFS has ended"
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise TimeoutError("SeaweedFS does not answer")
