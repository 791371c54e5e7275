"""Globs, lists and shards."""

import hashlib
import json
import os
import select
import subprocess
from pathlib import Path

import pytest
from common import (
    BLUE,
    COMMAND,
    GREEN,
    RED,
    cli,
    named_color_model,
    records,
    save_color,
)

from infer_cli.sources.lists import PathList

pytestmark = pytest.mark.usefixtures("color_default")

TREE = ["a.png", "b.JPG", "raw/c.png", "trip/d.jpg", "trip/raw/e.jpg"]


def paths_of(*arguments, **more):
    return [record["path"] for record in records(*arguments, **more)]


@pytest.mark.parametrize(
    "options, kept",
    [
        (["--include", "*.jpg"], "bde"),
        (["--include", "*.png", "--include", "d.*"], "acd"),
        (["--exclude", "raw"], "abd"),
        (["--exclude", "raw/*"], "abde"),
        (["--exclude", "**/raw/**"], "abd"),
        (["--include", "trip", "--exclude", "[e-z].jpg"], "d"),
        (["--include", "in/trip/*.jpg"], "d"),
        (["--exclude", "in"], "abcde"),
        (["--no-recursive"], "ab"),
    ],
)
def test_globs_and_depth(options, kept):
    for name in TREE:
        save_color(f"in/{name}")
    assert "".join(Path(path).stem for path in paths_of("in", *options)) == kept


@pytest.mark.parametrize(
    "data, options",
    [
        ("é.png\n\nsub\n".encode(), []),
        ("\ufeffé.png\r\nsub".encode(), []),
        ("é.png\r\nsub\r\n".encode("utf-16"), []),
        ("é.png\0sub\0".encode(), ["-0"]),
        ("é.png \t\n  \n sub\xa0\n".encode(), []),
        ("é.png\rsub\r".encode(), []),
        ('"é.png"\r\n\ufeff"sub"\r\n\x1a'.encode(), []),
        ("é.png\nsub\n".encode("utf-32"), []),
        ("é.png\r\nsub\r\n".encode("cp1252"), ["--encoding", "cp1252"]),
        ("é.png\0sub\0".encode("cp850"), ["--encoding", "cp850", "-0"]),
        ("é.png\nsub\n".encode("utf-16-be"), ["--encoding", "utf-16-be"]),
        ("é.png\nsub\n".encode(), ["--encoding", "cp1251"]),
    ],
)
def test_lists_of_paths(data, options, here):
    for name in ("first.png", "é.png", "sub/b.png"):
        save_color(name)
    (here / "list").write_bytes(data)
    found = paths_of("first.png", "--files-from", "list", *options)
    assert found == ["first.png", "é.png", "sub/b.png"]


def test_a_list_that_powershell_pipes_in():
    data = f"{save_color('é.png')}\r\n".encode("utf-16")
    assert paths_of("--files-from", "-", stdin=data) == ["é.png"]


def test_a_name_that_looks_untidy_is_kept_if_a_file_has_it():
    names = ["a.png ", " a.png", '"a.png"', "a.png\rb.png", "caf\udce9.png", "a.png"]
    for name in names:
        save_color(name)
    Path("list").write_bytes(os.fsencode("\r\n".join(names)))
    assert list(PathList("list", False)) == names


def test_a_long_list_with_cr_endings():
    names = [f"folder/picture {number}.png" for number in range(60_000)]
    Path("list").write_text("\r".join(names), newline="")
    assert list(PathList("list", False)) == names


def test_a_missing_path_is_told_what_is_wrong_with_its_line():
    save_color("in/é.png")
    causes = {
        "in/\udce9.png": "not UTF-8; give the list's encoding with --encoding",
        "in/e\u0301.png": "Unicode normalisation",
        "in\\é.png": "backslashes",
        "in/é.png,red": "more than the path",
        "in/é.png 0": "more than the path",
        "# pictures": "comments",
        "in/*.png": "nothing in them is expanded",
    }
    Path("list").write_bytes(os.fsencode("\n".join([*causes, "in/other.png"])))
    *explained, plain = records("--files-from", "list", code=1)
    for cause, record in zip(causes.values(), explained, strict=True):
        assert cause in record["error"] and record["error_kind"] == "not_found"
    assert plain["error"] == "no such file"


def test_a_list_with_odd_names_and_mistakes():
    names = [str(save_color(name)) for name in ("new\nline.png", "caf\udce9.png")]
    data = os.fsencode("\0".join(names))
    assert [r["index"] for r in records("--files-from", "-", "-0", stdin=data)] == [0, 0]
    assert "add -0" in cli("classify", "--files-from", "-", stdin=data, code=2).stderr
    assert "no images found" in cli("classify", "--files-from", "-", code=2).stderr
    assert "cannot read the list" in cli("classify", "--files-from", "nothing", code=2).stderr


@pytest.mark.parametrize("shape", ["N,3,8,8", "4,3,8,8"])
def test_it_answers_as_a_coprocess(shape, tmp_path):
    named_color_model(tmp_path, shape)
    command = [*COMMAND, "classify", "--files-from", "-", "--format", "jsonl"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0) as run:
        for index, color in [(2, BLUE), (None, None), (0, RED), (1, GREEN)]:
            run.stdin.write(f"{save_color('a.png', color) if color else 'missing'}\n".encode())
            assert select.select([run.stdout], [], [], 60)[0], "no answer before the next path"
            assert json.loads(run.stdout.readline()).get("index") == index
    assert run.returncode == 1


def test_shards_split_by_relative_path(here):
    names = sorted(f"d{n % 2}/{n}.png" for n in range(20))
    for name in names:
        save_color(f"in/{name}")
    for number, root in enumerate(["in", "./in/", str(here / "in")], 1):
        mine = [
            n
            for n in names
            if int(hashlib.sha256(n.encode()).hexdigest()[:16], 16) % 3 == number - 1
        ]
        assert paths_of(root, "--shard", f"{number}/3") == [
            os.path.join(root, name) for name in mine
        ]
    cli("classify", "in", "--shard", "1/100000", "-o", "empty.csv")
    assert (here / "empty.csv").read_text() == "path,index,label,score,error\n"
    assert "I from 1" in cli("classify", "in", "--shard", "0/3", code=2).stderr
