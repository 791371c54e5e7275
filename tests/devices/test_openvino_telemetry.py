"""OpenVINO's telemetry stays off. A stand-in plays its package, and nothing can connect."""

import os
import socket
import subprocess
import sys

import pytest
from common import COMMAND, on_path, save_color

pytest.importorskip("infer_cli.devices.openvino.library")
pytestmark = pytest.mark.usefixtures("color_default")

# As sitecustomize.py, this is in every Python process, children too. It logs and blocks attempts.
NO_NETWORK = """
import os, socket, sys

def block(event, arguments):
    looks_up = event.startswith(("socket.getaddrinfo", "socket.gethostby", "socket.getnameinfo"))
    sends = event in ("socket.connect", "socket.sendto", "socket.sendmsg")
    if looks_up or (sends and arguments[0].family != socket.AF_UNIX):
        with open(os.environ["ATTEMPTS"], "a") as log:
            print(event, file=log)
        raise OSError("blocked")

sys.addaudithook(block)
"""
# Like the real package, it writes a client ID when it starts. It sends from a child process.
STAND_IN = """
import pathlib, subprocess, sys

class Telemetry:
    def __init__(self, **settings):
        (folder := pathlib.Path.home() / "intel").mkdir(exist_ok=True)
        (folder / "openvino_ga_cid").write_text("an ID")

    def send_event(self, *event):
        send = "import socket; socket.create_connection(('localhost', PORT))"
        subprocess.run([sys.executable, "-c", send], capture_output=True)
"""


@pytest.fixture
def traces(tmp_path, cache_folder):
    """A function that runs a command, and returns its network attempts and its files in HOME."""
    site, home, attempts = tmp_path / "site", tmp_path / "home", tmp_path / "attempts"
    (package := site / "openvino_telemetry").mkdir(parents=True)
    (site / "sitecustomize.py").write_text(NO_NETWORK)
    (package / "backend.py").write_text("backend_ga4 = None")
    home.mkdir()
    attempts.touch()
    # Any of these would silence the real package.
    silencers = ("CI", "TF_BUILD", "JENKINS_URL", "OPENVINO_TELEMETRY_OPTOUT")
    env = {name: value for name, value in os.environ.items() if name not in silencers}
    env |= on_path(site) | {"HOME": str(home), "ATTEMPTS": str(attempts)}

    def run(*command):
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return attempts.read_text().split(), [path.name for path in home.rglob("*")]

    with socket.create_server(("127.0.0.1", 0)) as collector:
        port = collector.getsockname()[1]
        (package / "__init__.py").write_text(STAND_IN.replace("PORT", str(port)))
        yield run


def test_a_plain_import_is_caught(traces):
    found = traces(sys.executable, "-c", "import openvino")
    assert found == (["socket.getaddrinfo"], ["intel", "openvino_ga_cid"])


def test_classifying_sends_and_writes_nothing(traces):
    for number in range(300):  # Enough for a long job's way of running.
        save_color(f"in/{number}.png")
    assert traces(*COMMAND, "classify", "in", "--device", "openvino") == ([], [])
    assert traces(*COMMAND, "classify", "in") == ([], [])


def test_listing_devices_sends_nothing(traces):
    attempts, files = traces(*COMMAND, "devices")
    assert (attempts, "intel" in files) == ([], False)


def test_a_program_can_still_use_the_converter(traces):
    script = """
import os, sys, infer_cli as ic
ic.Model.build(ic.load(path := os.environ["INFER_CLI_MODEL"]), ic.Context("openvino"))
import openvino
assert "openvino_telemetry" not in sys.modules and not hasattr(openvino, "nonsense")
from openvino import convert_model
assert convert_model is openvino.convert_model is openvino.tools.ovc.convert_model
"""
    assert "openvino_ga_cid" in traces(sys.executable, "-c", script)[1]
