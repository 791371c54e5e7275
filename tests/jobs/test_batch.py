"""Choosing inputs, marking and sorting results, and spreading a run over machines."""

import hashlib
import json
import os
import re
import select
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from common import (
    BLUE,
    COMMAND,
    CRASHING_DECODER,
    GREEN,
    RED,
    cat,
    cli,
    named_color_model,
    on_path,
    on_terminal,
    parse_jsonl,
    records,
    save_color,
)

pytestmark = pytest.mark.usefixtures("color_default")

TREE = ["a.png", "b.JPG", "raw/c.png", "trip/d.jpg", "trip/raw/e.jpg"]


def paths_of(*arguments, **more):
    return [record["path"] for record in records(*arguments, **more)]


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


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
    ],
)
def test_lists_of_paths(data, options, here):
    for name in ("first.png", "é.png", "sub/b.png"):
        save_color(name)
    (here / "list").write_bytes(data)
    for source in ("list", "-"):
        found = paths_of("first.png", "--files-from", source, *options, stdin=data)
        assert found == ["first.png", "é.png", "sub/b.png"]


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


def test_weak_answers_are_marked():
    save_color("clear.png")
    save_color("dim.png", (125, 116, 103))
    assert [r["unsure"] for r in records(".", "--min-score", "0.5")] == [False, True]
    assert "unsure" not in records(".")[1]
    text, table = (
        cli("classify", ".", "--min-score", ".5", "--format", f).stdout for f in ("text", "csv")
    )
    assert [line.split("\t")[4:] for line in text.splitlines()] == [[], ["unsure"]]
    assert [line.split(",")[5] for line in table.splitlines()] == ["unsure", "false", "true"]


def test_fail_fast():
    for number in range(40):
        save_color(f"{number:02}.png")
    Path("02.png").write_bytes(b"")
    assert paths_of(".", "--fail-fast", code=1) == ["./00.png", "./01.png", "./02.png"]


@pytest.mark.parametrize("mode", ["copy", "link", "symlink"])
def test_sorting(mode, here):
    originals = {"card1/IMG_1.JPG": RED, "card2/IMG_1.JPG": (240, 0, 0), "card2/x/2.png": BLUE}
    originals["card2/dim.png"] = (125, 116, 103)
    before = {name: save_color(name, color).read_bytes() for name, color in originals.items()}
    (here / "card1/broken.png").touch()
    expected = [
        "_unsure/card2/dim.png",
        "blue/card2/x/2.png",
        "red/card1/IMG_1.JPG",
        "red/card2/IMG_1.JPG",
    ]
    for _ in range(2):
        options = ["--sort-into", "sorted", "--sort-mode", mode, "--min-score", "0.5"]
        assert len(records(".", *options, code=1)) == 5
        assert files_in("sorted") == expected
    for place in expected:
        original = place.partition("/")[2]
        assert (
            (here / "sorted" / place).read_bytes()
            == (here / original).read_bytes()
            == before[original]
        )
        assert os.path.samefile(f"sorted/{place}", original) == (mode != "copy")


def test_sorting_into_the_folder_above_still_takes_subfolders():
    save_color("photos/new/deep/a.png")
    cli("classify", "photos/new", "--sort-into", "photos")
    assert files_in("photos") == ["new/deep/a.png", "red/deep/a.png"]


def test_another_image_of_the_same_name_is_neither_lost_nor_overwritten():
    cards = [save_color(f"card{n}/IMG.png", (200 + n, 0, 0)) for n in (1, 2)]
    for card in (*cards, *cards):
        cli("classify", card.parent, "--sort-into", "out")
    assert files_in("out") == ["red/IMG-2.png", "red/IMG.png"]
    assert Path("out/red/IMG.png").read_bytes() == cards[0].read_bytes()


@pytest.mark.parametrize(
    "labels, folders",
    [
        (["crane", "Crane", "crane_0"], ["crane_0_0", "Crane_1", "crane_0_2"]),
        (["../../up", "/etc", ".."], ["_.._up", "_etc", "2"]),
        (["_unsure", "nul", "é" * 300], ["_unsure_0", "_nul", "é" * 60]),
    ],
)
def test_no_label_leads_outside_or_into_another(labels, folders, tmp_path):
    named_color_model(tmp_path, labels=labels)
    for number, color in enumerate((RED, GREEN, BLUE)):
        save_color(f"../in/{number}.png", color)
    cli("classify", "../in", "--sort-into", "deep/out")
    assert files_in(".") == sorted(f"deep/out/{name}/{n}.png" for n, name in enumerate(folders))


def test_a_listed_path_that_climbs_is_sorted_inside(tmp_path):
    save_color("../in/a.png")
    cli("classify", "--files-from", "-", "--sort-into", "out", stdin=b"../in/a.png")
    assert files_in(".") == [f"out/red{tmp_path.resolve()}/in/a.png"]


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


def many_photos(count):
    cat((700, 500)).save("photo.png")
    os.mkdir("in")
    for number in range(count):
        os.link("photo.png", f"in/{number:05}.png")


def test_a_terminal_gets_a_bar_and_a_summary_and_a_pipe_neither():
    many_photos(1000)
    Path("in/broken.png").touch()
    drawn = on_terminal("classify", "in", "--threads", "1")
    assert re.search(r"\d+/1001 \[\d\d:\d\d<\d\d:\d\d, +[\d.]+ images/s", drawn)
    assert "done: 1,000 images classified, 1 failed" in drawn.splitlines()[-1]
    assert cli("classify", "in", "--include", "0000*").stderr.count("\n") == 1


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
