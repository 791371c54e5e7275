"""`--sort-mode move`, and RAW files beside their JPEGs."""

import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from common import (
    BLUE,
    COMMAND,
    GREEN,
    RED,
    cli,
    encoded,
    on_path,
    parse_jsonl,
    records,
    save_color,
)
from PIL import Image
from raw_support import save_raw

import infer_cli as ic
from infer_cli.jobs.filing import copying
from infer_cli.sources.file import FileSource

pytestmark = pytest.mark.usefixtures("color_default")
MOVE = ["--sort-into", "out", "--sort-mode", "move"]

# As sitecustomize.py, this makes hard links impossible, and kills the process at its Nth change.
KILLING = """
import errno, itertools, os, signal, sys
count, link = itertools.count(1), os.link
def no_link(source, target, **more):
    if ".part" not in str(source):
        raise OSError(errno.EXDEV, "another file system")
    link(source, target, **more)
os.link = no_link
def hook(event, arguments):
    is_ours = "in/" in str(arguments) or "out/" in str(arguments)
    if event in ("os.remove", "os.link", "os.chmod") and is_ours:
        if next(count) == int(os.environ["KILL_AT"]):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
"""


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def save_jpeg(path, color):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(encoded(Image.new("RGB", (16, 16), color), "JPEG"))


def test_sidecars_go_along_and_what_failed_stays():
    save_color("in/a.png"), save_color("in/b.png", BLUE), save_color("out/red/a.png", (200, 0, 0))
    for name in ("a.png.xmp", "a.AAE", "b.xmp", "b.cr2", "bad.png", "bad.png.xmp"):
        Path("in", name).write_text(name)
    before, taken = tree("in"), tree("out")
    cli("classify", "in", *MOVE, "--report", "r.html", code=1)
    names = {"a.png": "red/a-2.png", "a.png.xmp": "red/a-2.png.xmp", "a.AAE": "red/a-2.AAE"}
    names |= {"b.png": "blue/b.png", "b.xmp": "blue/b.xmp"}
    assert tree("out") == taken | {new: before[old] for old, new in names.items()}
    assert sorted(tree("in")) == [
        "b.cr2",
        "b.xmp",
        "bad.png",
        "bad.png.xmp",
    ]  # The RAW needs its own.
    assert Path("r.html").read_text().count("data:image/jpeg") == 2


def test_a_file_is_never_its_own_copy():
    data = save_color("in/a.png").read_bytes()
    cli("classify", "in", "--sort-into", "out", "--sort-mode", "symlink")
    cli("classify", "in", *MOVE)
    assert tree("in") == {} and Path("out/red/a-2.png").read_bytes() == data
    cli("classify", "out/red/a-2.png", *MOVE)
    assert Path("out/red/a-2.png").read_bytes() == data


def test_a_file_that_changes_while_it_is_copied_stays(monkeypatch):
    save_color("in/a.png")
    create = copying.create

    def create_and_change(source, target, mode):
        made = create(source, target, "copy")
        save_color("in/a.png", GREEN, (30, 30))
        return made

    monkeypatch.setattr(copying, "create", create_and_change)
    assert "also stays" in cli("classify", "in", *MOVE).stderr
    assert records("in")[0]["label"] == "green"


def test_a_full_disk_removes_nothing(monkeypatch):
    def fail(source, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    save_color("in/a.png")
    (
        monkeypatch.setattr(FileSource, "hardlink_as", fail),
        monkeypatch.setattr(FileSource, "save_as", fail),
    )
    assert "No space" in cli("classify", "in", *MOVE, code=2).stderr
    assert [*tree("in")] == ["a.png"] and tree("out") == {}


@pytest.mark.parametrize("step", [1, 2, 3, 5, 6, 8, 10, 11, 12])
def test_killed_at_any_step_across_file_systems(step, tmp_path):
    save_color("in/a.png"), save_color("in/b.png", BLUE)
    Path("in/a.png.xmp").write_text("sidecar")
    before = tree("in")
    (tmp_path / "sitecustomize.py").write_text(KILLING)
    arguments = ["classify", "in", *MOVE, "-o", "o.jsonl", "--resume"]
    env = os.environ | on_path(tmp_path) | {"KILL_AT": str(step)}
    assert subprocess.run([*COMMAND, *arguments], env=env).returncode == -9
    expected = {
        f"{'blue' if name == 'b.png' else 'red'}/{name}": data for name, data in before.items()
    }
    whole = {path: data for path, data in tree("out").items() if ".part" not in path}
    assert whole.items() <= expected.items()
    assert {*tree("in").values(), *whole.values()} == {*before.values()}

    cli(*arguments)
    assert (tree("in"), tree("out")) == ({}, expected)
    assert [r["label"] for r in parse_jsonl(Path("o.jsonl").read_text())] == ["red", "blue"]
    cli(*arguments, "--report", "r.html")
    assert Path("r.html").read_text().count("data:image/jpeg") == 2


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no second file system")
def test_to_a_file_system_that_really_is_another(request):
    other = Path(f"/dev/shm/infer-cli-test-{os.getpid()}")
    request.addfinalizer(lambda: shutil.rmtree(other))
    os.utime(path := save_color("in/a.png"), (1e9, 1e9))
    data = path.read_bytes()
    cli("classify", "in", "--sort-into", other, "--sort-mode", "move")
    assert (tree("in"), tree(other)) == ({}, {"red/a.png": data})
    assert (other / "red/a.png").stat().st_mtime == 1e9


def test_a_walk_takes_raw_only_when_asked():
    save_raw("in/a.DNG", GREEN), save_color("in/b.png")
    done = cli("classify", "in")
    assert "1 camera RAW; --raw takes" in done.stderr and "a.DNG" not in done.stdout
    assert [r["label"] for r in records("in", "--raw")] == ["green", "red"]
    assert records("in/a.DNG")[0]["label"] == "green"
    assert [r.label for r in ic.classify("in", "../m.onnx", raw=True)] == ["green", "red"]


@pytest.mark.parametrize("mode", ["copy", "move"])
@pytest.mark.parametrize("options", [["--batch-size", "1"], [], ["--shard", "1/3"]])
def test_a_raw_file_goes_where_its_jpeg_does(mode, options):
    for stem, suffix in (("a", "dng"), ("b", "nef"), ("c", "dng"), ("alone", "dng")):
        save_raw(f"in/{stem}.{suffix}", GREEN)
    save_jpeg("in/a.jpg", RED), save_jpeg("in/b.JPG", BLUE), save_jpeg("out/red/a.jpg", (200, 0, 0))
    Path("in/c.jpg").touch(), Path("in/a.xmp").touch()
    for shard in ("1/3", "2/3", "3/3") if "--shard" in options else [None]:
        own = ["--shard", shard] if shard else options
        cli("classify", "in", "--raw", "--sort-into", "out", "--sort-mode", mode, *own, code=None)
    expected = ["red/a.jpg", "red/a-2.jpg", "red/a-2.dng", "blue/b.JPG", "blue/b.nef"]
    expected += [
        "green/c.dng",
        "green/c.jpg",
        "green/alone.dng",
        *["red/a-2.xmp"] * (mode == "move"),
    ]
    assert sorted(tree("out")) == sorted(expected)


def test_a_raw_file_that_comes_later_joins_its_jpeg():
    job = ["classify", "in", "--raw", "--sort-into", "out", "-o", "o.jsonl", "--resume"]
    save_jpeg("in/a.jpg", RED), cli(*job)
    save_raw("in/a.dng", GREEN), cli(*job)
    assert sorted(tree("out")) == ["red/a.dng", "red/a.jpg"]
