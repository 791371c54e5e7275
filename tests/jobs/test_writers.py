"""The record formats."""

import base64
import codecs
import csv
import io
import os
import pty
import re
import subprocess

import numpy as np
import pytest
from common import (
    COMMAND,
    GREEN,
    MEAN,
    PHOTOS,
    RED,
    STD,
    cli,
    named_color_model,
    parse_jsonl,
    save_color,
    softmax,
)

SCORES = softmax((np.array(RED) - MEAN) / STD)

ODD_NAMES = [
    "-dash",
    "=SUM(1)",
    "'quote",
    'a,"b"',
    "new\nline",
    "tab\t",
    "\x1b[31m",
    "back\\x41\\n",
]

ODD_NAMES += ["사진 é", "caf\udce9", "\u202egnp", "\x9b0m"]


@pytest.fixture(autouse=True)
def _model(tmp_path, color_default):
    named_color_model(tmp_path, labels=["red", "green, mostly", "blue"])


@pytest.fixture
def mixed(here):
    save_color("in/a.png")
    (here / "in/b.jpg").write_bytes((PHOTOS / "cat.jpg").read_bytes()[:9000])
    save_color("in/c.png", GREEN)


def test_one_bad_file_fails_alone_in_jsonl(mixed):
    done = cli("classify", "in", "missing.png", "--format", "jsonl", "-k", "2", code=1)
    a, b, c, missing = parse_jsonl(done.stdout)
    top = [{"index": 0, "label": "red", "score": pytest.approx(SCORES[0], 1e-5)}]
    top.append({"index": 2, "label": "blue", "score": pytest.approx(SCORES[2], 1e-5)})
    assert a == {"path": "in/a.png", **top[0], "top": top}
    error = "truncated JPEG: the data ends before the picture does"
    assert b == {"path": "in/b.jpg", "error": error, "error_kind": "truncated"}
    assert (c["index"], missing["error_kind"]) == (1, "not_found")
    assert done.stderr == f"error: in/b.jpg: {error}\nerror: missing.png: no such file\n"


def test_csv(mixed, here):
    assert cli("classify", "in", "-o", "out.csv", "-k", "2", code=1).stdout == ""
    header, a, b, c = csv.reader(io.StringIO((here / "out.csv").read_text()))
    assert ",".join(header) == "path,index,label,score,error,index_2,label_2,score_2"
    assert a == ["in/a.png", "0", "red", f"{SCORES[0]:.6g}", "", "2", "blue", f"{SCORES[2]:.6g}"]
    assert b == ["in/b.jpg", "", "", "", b[4] or "an error", "", "", ""]
    assert c[:3] == ["in/c.png", "1", "green, mostly"]


def test_text_in_a_pipe_and_mindspores_lines(mixed):
    lines = cli("classify", "in", code=1).stdout.splitlines()
    assert (len(lines), lines[0]) == (2, f"in/a.png\t0\tred\t{SCORES[0]:.4f}")
    expected = "Image: ./in/a.png infer result: 0\nImage: ./in/c.png infer result: 1\n"
    assert cli("classify", "./in", "--format", "mindspore", code=1).stdout == expected


def test_text_is_aligned_on_a_terminal():
    save_color("a.png")
    save_color("longer.png", GREEN)
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, "classify", "a.png", "longer.png"], stdout=theirs, check=True)
    first, second = os.read(ours, 4096).decode().splitlines()
    assert first == f"a.png       0  red            {SCORES[0]:.4f}"
    assert second.startswith("longer.png  1  green, mostly  0.")


def test_any_name_stays_text_and_can_be_turned_back():
    names = [str(save_color(f"{name}.png")) for name in ODD_NAMES]
    raw = [os.fsencode(name) for name in names]
    save_color("bad\x1b[2J.png").write_bytes(b"")
    outputs = {}
    for format in ("jsonl", "csv", "text", "mindspore"):
        done = cli(
            "classify",
            "--format",
            format,
            "--",
            *names,
            "bad\x1b[2J.png",
            code=1,
            env={"LC_ALL": "C"},
        )
        assert not re.search("[\x1b\x9b\u202e]", done.stdout + done.stderr)
        outputs[format] = done.stdout

    found = parse_jsonl(outputs["jsonl"])[:-1]
    assert [
        base64.b64decode(r["path_bytes"]) if "path_bytes" in r else r["path"].encode()
        for r in found
    ] == raw
    lines = outputs["text"].split("\n")[:-1]
    assert [codecs.escape_decode(line.split("\t")[0].encode())[0] for line in lines] == raw
    cells = [row[0] for row in csv.reader(io.StringIO(outputs["csv"]))][1:-1]
    assert not any(cell.startswith(("=", "-")) for cell in cells)
    unescaped = (
        re.sub(rb"\\x(..)", lambda m: bytes.fromhex(m[1].decode()), c.removeprefix("'").encode())
        for c in cells
    )
    assert list(unescaped) == raw
    assert outputs["mindspore"].count("\n") == len(names)
