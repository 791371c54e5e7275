"""What the entry point adds to the commands: completion, wildcards on Windows, and last resorts."""

import errno
import os
import subprocess
import sys

import pytest
from common import COMMAND, RED, cli, color_model, parse_jsonl, save_color

from infer_cli.cli import main

ON_WINDOWS = """
import os, types, click.core
click.core.os = types.SimpleNamespace(**{**vars(os), "name": "nt"})
from infer_cli.cli.main import main
main()
"""


@pytest.mark.parametrize(
    "line, offer",
    [
        ("cla", "plain,classify"),
        ("classify --sort-i", "plain,--sort-into"),
        ("classify pho", "file,pho"),
        ("eval -m mod", "file,mod"),
        ("classify -m res", "plain,resnet50 plain,resnet18 plain,results/"),
        ("inspect vit", "plain,vit-base"),
        ("classify --recipe keras-t", "plain,keras-tf plain,keras-torch"),
    ],
)
def test_the_shell_completes(line, offer, here):
    os.mkdir("results")
    request = {"COMP_WORDS": f"infer-cli {line}", "COMP_CWORD": str(len(line.split()))}
    env = {**os.environ, **request, "_INFER_CLI_COMPLETE": "bash_complete"}
    done = subprocess.run(COMMAND, env=env, capture_output=True, text=True, check=True)
    assert done.stdout.split() == offer.split()


def test_windows_expands_inputs_but_not_filters(here):
    for name in ("a.png", "b.png", "more/c.png", "more/d.bmp"):
        save_color(name, RED)
    model = color_model(here / "m.onnx")
    arguments = ["classify", "*.png", "more", "--include", "*.png", "-m", model, "-o", "out.jsonl"]
    subprocess.run([sys.executable, "-c", ON_WINDOWS, *arguments], check=True)
    paths = [record["path"] for record in parse_jsonl((here / "out.jsonl").read_text())]
    assert sorted(paths) == ["a.png", "b.png", "more/c.png"]


def test_an_error_of_the_system_is_one_line(monkeypatch):
    def fail(name):
        raise OSError(errno.EIO, "Input/output error", "two\nlines")

    monkeypatch.setattr(main, "load_command", fail)
    (line,) = cli("devices", code=2).stderr.splitlines()
    assert line.startswith("error: two") and line.endswith("lines: Input/output error")


@pytest.mark.parametrize("arguments", [["--help"], ["classify", "--help"]])
def test_help_into_a_closed_pipe_ends_quietly(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        done = subprocess.run([*COMMAND, *arguments], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")
