"""`.json` and `.parquet` records."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from common import BLUE, COMMAND, GREEN, cli, records, save_color
from score_support import evaluated

pytestmark = pytest.mark.usefixtures("color_default")
NAMES = ["out.json", "out.parquet"]


def read(name):
    if name.endswith(".json"):
        return json.loads(Path(name).read_text())
    return [
        {k: v for k, v in row.items() if v is not None} for row in pq.read_table(name).to_pylist()
    ]


@pytest.mark.parametrize("name", NAMES)
def test_they_hold_what_jsonl_does_and_serve_as_a_baseline(name):
    save_color("in/red/a.png"), save_color("in/blue/caf\udce9\n\u2028.png", BLUE)
    Path("in/red/bad.png").touch()
    options = ["in", "-k", "2", "--min-score", "0.5"]
    cli("classify", *options, "-o", name, code=1)
    assert read(name) == records(*options, code=1) and sorted(os.listdir()) == ["in", name]
    assert evaluated("in", "--baseline", name, "-o", f"eval-{name}", code=1)["passed"]
    assert [row["known_label"] for row in read(f"eval-{name}")] == ["blue", "red", "red"]
    save_color("in/red/a.png", GREEN)
    assert evaluated("in", "--baseline", name, code=3)["baseline"]["changed"] == 1


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_shard_gives_an_empty_file(name):
    for shard in ("1/2", "2/2"):
        cli("classify", save_color("a.png"), "--shard", shard, "-o", f"{shard[0]}{name}")
    assert sorted(len(read(f"{n}{name}")) for n in "12") == [0, 1]


@pytest.mark.parametrize("name, stop", [*zip(NAMES, [signal.SIGKILL, signal.SIGTERM])])
def test_a_run_that_does_not_finish_leaves_the_earlier_file(name, stop):
    Path(name).write_text("earlier"), Path("bad.png").touch(), save_color("a.png")
    command = [*COMMAND, "classify", "--files-from", "-", "-o", name]
    with subprocess.Popen(command, stdin=-1, stderr=-1, bufsize=0) as run:
        run.stdin.write(b"a.png\nbad.png\n")
        assert b"bad.png" in run.stderr.readline()
        run.send_signal(stop), run.wait(60)
    cli("classify", "bad.png", "a.png", "-o", name, "--fail-fast", code=1)
    assert "JSONL or CSV" in cli("classify", "a.png", "-o", name, "--resume", code=2).stderr
    assert Path(name).read_text() == "earlier" and len(os.listdir()) == 3


def test_json_on_stdout():
    done = cli("classify", save_color("a.png"), "--format", "json")
    assert json.loads(done.stdout) == records("a.png")


def test_moving_is_refused_since_a_kill_would_lose_its_records(color_default):
    moving = "--sort-into", "out", "--sort-mode", "move"
    done = cli("classify", save_color("a.png"), "-o", "r.json", *moving, code=2)
    assert "would lose the records" in done.stderr and Path("a.png").exists()
