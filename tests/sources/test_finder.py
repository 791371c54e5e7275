"""Files, folders, stdin and pipes as inputs."""

import os

import pytest
from common import (
    BLUE,
    cli,
    named_color_model,
    parse_jsonl,
    records,
    save_color,
)

import infer_cli as ic


@pytest.fixture(autouse=True)
def _model(tmp_path, color_default):
    named_color_model(tmp_path, labels=["red", "green, mostly", "blue"])


def test_stdin_and_a_named_pipe(here):
    data = save_color("a.png", BLUE).read_bytes()
    assert [(r["path"], r["index"]) for r in records("-", stdin=data)] == [("-", 2)]
    assert records("/dev/stdin", stdin=data)[0]["index"] == 2


def test_what_a_walk_takes(here):
    for name in [
        "A.JPG",
        "b.Png",
        "._A.JPG",
        ".hidden/c.png",
        "__MACOSX/d.png",
        "Thumbs.db",
        "notes.txt",
        "sub/e.webp",
    ]:
        save_color(f"in/{name}")
    (here / "in/sub/loop").symlink_to("..")
    (here / "in/self.png").symlink_to("self.png")
    (here / "in/link.png").symlink_to("b.Png")
    os.mkfifo("in/pipe.jpg")
    done = cli("classify", "in/", "in/._A.JPG", "in/notes.txt", "--format", "jsonl", code=1)
    found = {r["path"].removeprefix("in/"): "error" in r for r in parse_jsonl(done.stdout)}
    assert list(found) == [
        "A.JPG",
        "b.Png",
        "link.png",
        "self.png",
        "sub/e.webp",
        "._A.JPG",
        "notes.txt",
    ]
    assert [name for name, failed in found.items() if failed] == ["self.png"]
    assert "passed over 6 files" in done.stderr


def test_an_unreadable_folder_is_reported(monkeypatch):
    for name in ("in/a/1.png", "in/b/2.png"):
        save_color(name)
    scandir = os.scandir

    def locked(path):
        if os.fsdecode(path) == "in/a":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", locked)
    results = ic.classify("in", os.environ["INFER_CLI_MODEL"])
    assert [(r.path, r.error_kind) for r in results] == [
        ("in/a", "unreadable"),
        ("in/b/2.png", None),
    ]
