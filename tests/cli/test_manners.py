"""Help, suggestions, what was passed over, and columns on a terminal."""

import contextlib
import os
import pty
import re
import shlex
import subprocess
import termios
from pathlib import Path

import click
import pytest
from common import BLUE, COMMAND, GREEN, cli, named_color_model, save_color
from wcwidth import wcswidth

from infer_cli.cli import main

pytestmark = pytest.mark.usefixtures("color_default")


@pytest.mark.parametrize("name", main.cli.commands)
def test_each_command_has_short_groups_and_examples_that_parse(name, monkeypatch):
    text = cli(name, "--help").stdout
    assert max(len(re.findall(r"(?m)^  -", part)) for part in text.split("\n\n")) <= 10
    examples = re.findall(r"(?m)^  infer-cli (.*)", text.partition("\nExamples:\n")[2])
    monkeypatch.setattr(click.Context, "invoke", lambda *arguments, **keywords: None)
    assert examples and all(main.run(shlex.split(line)) == 0 for line in examples)


@pytest.mark.parametrize("arguments", [["my photo.png", "-k", "2"], ["in"], ["-k", "2", "in"]])
def test_an_input_in_place_of_a_command_gets_the_line_to_use(arguments):
    save_color("my photo.png"), save_color("in/a.png")
    line = re.search("try infer-cli (.*)", cli(*arguments, code=2).stderr)[1]
    assert "\tred\t" in cli(*shlex.split(line)).stdout


def test_a_misspelt_command_is_not_taken_for_an_input():
    assert "classify" in (said := cli("clasify", code=2).stderr) and "try infer-cli" not in said


def test_what_is_passed_over_is_told_by_kind_and_by_name():
    save_color("in/a.png"), save_color("in/thumb.png"), os.mkfifo("in/pipe.png")
    names = ["b.MP4", "c.mp4", ".hidden.png", "d.CR2", "e.tar.gz", "README", "f\x1b.txt"]
    for name in names:
        Path("in", name).touch()
    options = ["classify", "in", "--exclude", "thumb*"]
    (line,) = cli(*options).stderr.splitlines()
    assert line.startswith("note: passed over 9 files: 2 .mp4, ")
    for kind in (
        "hidden",
        "camera RAW",
        "archive or table",
        "without an extension",
        "left out",
        "pipe",
    ):
        assert f"1 {kind}" in line
    *listed, last = cli(*options, "--list-skipped").stderr.splitlines()
    assert len(listed) == 9 and last == line
    assert {"note: passed over in/b.MP4 (.mp4)", "note: passed over in/f\\x1b.txt (.txt)"} < {
        *listed
    }


def on_a_terminal(*arguments, stdin=b"", columns=100):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    with subprocess.Popen([*COMMAND, *arguments], stdin=-1, stdout=theirs, stderr=-3) as run:
        os.close(theirs), run.stdin.write(stdin), run.stdin.close()
        drawn = b""
        with contextlib.suppress(OSError):
            while data := os.read(ours, 1 << 16):
                drawn += data
    os.close(ours)
    return drawn.decode().splitlines()


@pytest.mark.parametrize("count, columns", [(600, 200), (1600, 60)])
def test_columns_line_up_in_a_long_job(count, columns, tmp_path):
    named_color_model(tmp_path, labels=["r", "緑\t" * 3, long := "blue " * 12 + "!"])
    save_color("a.png"), save_color("in/y猫猫.png", GREEN), save_color(f"in/{'z' * 30}.png", BLUE)
    for number in range(count):
        os.link("a.png", f"in/{number}.png")
    lines = on_a_terminal("classify", "in", "-k", "2", "--min-score", "0.99", columns=columns)
    assert len(lines) == 2 * count + 4
    assert len({wcswidth(re.match(r".*\d\.\d{4}", line)[0]) for line in lines}) == 1
    assert (long in lines[-2]) == (columns == 200) and ("…" in lines[-2]) == (columns == 60)


@pytest.mark.parametrize("option", ["--sort-into", "--files-from", "-o", "--report", "-m"])
@pytest.mark.parametrize("url", ["s3://me:SECRET@b/x", "https://a.invalid/x?token=SECRET"])
def test_a_url_is_refused_where_a_local_path_belongs(option, url, color_default):
    said = cli("classify", save_color("a.png"), option, url, code=2).stderr
    assert "not a URL" in said and "SECRET" not in said
    assert os.listdir() == ["a.png"]
