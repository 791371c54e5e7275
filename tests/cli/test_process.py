"""The command as a process: pipes, signals, a full disk, and what it imports."""

import os
import re
import resource
import signal
import subprocess
import sys
import time

import pytest
from common import (
    COMMAND,
    RED,
    cat,
    named_color_model,
    parse_jsonl,
    save_color,
)


@pytest.fixture(autouse=True)
def _model(tmp_path, color_default):
    named_color_model(tmp_path, labels=["red", "green, mostly", "blue"])


def long_run(*options, **more):
    cat((400, 300)).save("a.png")
    return subprocess.Popen(
        [*COMMAND, "classify", *["a.png"] * 20_000, *options], stderr=-1, **more
    )


def test_a_closed_pipe_ends_quietly():
    run = long_run(stdout=subprocess.PIPE)
    assert run.stdout.readline().startswith(b"a.png\t")
    run.stdout.close()
    assert (run.wait(30), run.stderr.read()) == (0, b"")


def into_a_closed_pipe(*arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        return subprocess.run([*COMMAND, *arguments], stdout=pipe, timeout=60).returncode


def test_a_closed_pipe_stops_no_sorting_report_or_gate(here):
    for number in range(70):
        save_color(f"data/green/{number}.png", RED)
    assert into_a_closed_pipe("classify", "data", "--sort-into", "sorted", "--format", "csv") == 0
    assert len(os.listdir("sorted/red/green")) == 70
    assert into_a_closed_pipe("classify", "data", "--report", "page.html") == 0
    assert "70" in (here / "page.html").read_text()
    for more in ([], ["-o", "/dev/stdout", "--format", "csv"], ["--junit", "/dev/stdout"]):
        assert into_a_closed_pipe("eval", "data", "--min-top1", "0.5", *more) == 3


@pytest.mark.parametrize("mode", ["a", "r+"])
def test_writing_to_dev_stdout_adds_to_a_log(here, mode):
    save_color("data/red/a.png")
    (here / "log").write_text("earlier\n")
    outputs = ["--summary", "/dev/stdout", "-o", "/dev/fd/1", "--format", "csv"]
    with open("log", mode) as log:
        log.seek(0, os.SEEK_END)
        subprocess.run([*COMMAND, "eval", "data", *outputs], stdout=log, check=True)
    lines = (here / "log").read_text().splitlines()
    assert lines[:2] == ["earlier", "path,index,label,score,error,known_index,known_label"]
    assert (lines[2][:21], lines[3][:3]) == ("data/red/a.png,0,red,", "## ")


@pytest.mark.parametrize("number, code", [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_whole_records(number, code, here):
    run = long_run(
        "-o", "out.jsonl", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while run.poll() is None and not (os.path.exists("out.jsonl") and os.path.getsize("out.jsonl")):
        time.sleep(0.01)
    run.send_signal(number)
    assert run.wait(30) == code
    assert b"Traceback" not in run.stderr.read()
    text = (here / "out.jsonl").read_text()
    assert text.endswith("\n")
    assert 0 < len(parse_jsonl(text)) < 20_000


def test_a_full_disk_leaves_whole_records(here):
    run = long_run(
        "-o",
        "out.jsonl",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )
    assert run.wait(60) == 2
    assert b"cannot write" in run.stderr.read()
    assert (text := (here / "out.jsonl").read_text()).endswith("\n")
    assert parse_jsonl(text)


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "classify", "-h"], capture_output=True
    )
    assert b"--top-k" in done.stdout
    assert not re.search(rb"numpy|onnx|PIL|huggingface", done.stderr)


def test_telemetry_is_off_by_default(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = """
import os, sys
seen = lambda event, args: event == "import" and args[0] == "onnxruntime"
sys.addaudithook(lambda *e: seen(*e) and print(os.environ.get("ORT_DISABLE_TELEMETRY")))
import infer_cli as ic
ic.Model.build(ic.load(os.environ["INFER_CLI_MODEL"]))
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"1\n"
