"""`--ray`"""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from common import (
    COMMAND,
    CRASHING_DECODER,
    cli,
    many_photos,
    on_path,
    parse_jsonl,
    records,
    save_color,
)

pytestmark = pytest.mark.usefixtures("color_default")


def test_ray_gives_the_same_records_though_a_worker_is_killed(here):
    many_photos(1500)
    for number in range(0, 1500, 7):
        os.unlink(name := f"in/{number:05}.png")
        save_color(name, (number % 256, 90, 120))
    Path("in/00100-broken.png").touch()
    options = ["in", "-k", "2", "--min-score", "0.5"]
    command = [*COMMAND, "classify", *options, "--ray", "local", "-o", "ray.jsonl"]
    with subprocess.Popen(command, stdout=-1, stderr=(errors := open("errors", "w+"))) as run:
        while run.poll() is None and not (
            os.path.exists("ray.jsonl") and os.path.getsize("ray.jsonl")
        ):
            time.sleep(0.01)
        family = psutil.Process(run.pid).children(recursive=True)
        next(p for p in family if "_Actor" in " ".join(p.cmdline())).kill()
        assert len(parse_jsonl((here / "ray.jsonl").read_text())) < 1500
        assert (run.stdout.read(), run.wait()) == (b"", 1), Path("errors").read_text()
    errors.close()
    assert parse_jsonl((here / "ray.jsonl").read_text()) == records(*options, code=1)
    alive = psutil.wait_procs(family, timeout=20)[1]
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []


def test_on_ray_a_file_that_crashes_the_decoder_fails_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_DECODER)
    for number in range(3):
        save_color(f"in/{number}.png", size=(13, 13) if number == 1 else (8, 8))
    found = records("in", "--ray", "local", env=on_path(tmp_path), code=1)
    assert [record.get("error_kind") for record in found] == [None, "crashed", None]


def test_the_ray_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "ray extra" in cli("classify", save_color("a.png"), "--ray=local", code=2).stderr
