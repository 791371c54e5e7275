"""What was written against the last release, and stored by it, still works."""

import json
import runpy

import in_process
import pytest
from common import DATA

RELEASE = DATA / "release_c427285"


def assert_kept(now, before, where):
    """A later release may add keys, and nothing else. Floats differ a little between processors."""
    if isinstance(before, dict):
        assert before.keys() <= now.keys(), where
        for key in before:
            assert_kept(now[key], before[key], f"{where} > {key}")
    elif isinstance(before, list):
        assert len(now) == len(before), where
        for number, pair in enumerate(zip(now, before)):
            assert_kept(*pair, f"{where} > {number}")
    else:
        assert now == (pytest.approx(before, abs=2e-4) if type(before) is float else before), where


def test_a_program_and_stored_files_of_the_release(here):
    def run(arguments):
        done = in_process.run(arguments)
        return done.returncode, done.stdout.decode()

    now = runpy.run_path(RELEASE / "program.py")["transcript"](run)
    assert_kept(now, json.loads((RELEASE / "expected.json").read_text()), "the transcript")
    # The release's records were reused, and not made again: only the broken file has a new line.
    lines = (here / "stored/finished.jsonl.state").read_text().split('"started"')[-1].splitlines()
    assert [json.loads(line).get("input") for line in lines[1:]] == ["two/broken.jpg", None]
