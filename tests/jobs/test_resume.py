"""A run can stop at any moment, and go on to the answers of one that never stopped."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from common import (
    BLUE,
    COMMAND,
    CRASHING_DECODER,
    DATA,
    GREEN,
    cat,
    cli,
    color_model,
    parse_jsonl,
    save_color,
)

pytestmark = pytest.mark.usefixtures("color_default")


def fill(count):
    picture = cat((400, 300))
    for number in range(count):
        picture.putpixel((200, 150), (number % 256, 0, 0))
        os.makedirs(f"in/d{number % 3}", exist_ok=True)
        picture.rotate(number).save(f"in/d{number % 3}/{number},\n.jpg")
    Path("in/d1/broken.png").touch()


def uninterrupted(format, *options):
    return cli("classify", "in", "--format", format, *options, code=1).stdout


def start(output, *options, **more):
    command = [*COMMAND, "classify", "in", "-o", output, "--batch-size", "2", *options]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL, **more)


def wait_for(run, path, size):
    while run.poll() is None and not (os.path.exists(path) and os.path.getsize(path) >= size):
        time.sleep(0.001)


def results():
    return [(r["path"], r.get("index")) for r in parse_jsonl(Path("out.jsonl").read_text())]


def disguise(path, color):
    """Change a picture but not its size or time, which shows whether it is classified again."""
    before = os.stat(path)
    save_color(path, color)
    os.truncate(path, before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_killed_at_random_moments(format):
    fill(600)
    chance, output, expected = (
        random.Random(format),
        f"out.{format}",
        uninterrupted(format, "--batch-size", "2"),
    )
    sizes = sorted(chance.randrange(len(expected) * 3 // 4) for _ in range(6))
    interruptions = 0
    for size in sizes:
        run = start(output, "--resume")
        if chance.random() < 0.3:
            time.sleep(chance.uniform(0.1, 0.5))
        else:
            wait_for(run, output, size)
        run.send_signal(chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
        interruptions += run.wait() != 1
    assert interruptions >= 3
    assert start(output, "--resume").wait() == 1
    assert Path(output).read_text() == expected
    assert sorted(os.listdir()) == ["in", output, f"{output}.state"]


def test_after_a_full_disk_and_torn_files():
    fill(100)
    run = start(
        "out.jsonl", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    )
    assert run.wait() == 2
    assert "did not finish" in cli("classify", "in", "-o", "out.jsonl", code=2).stderr
    for name in ("out.jsonl", "out.jsonl.state"):
        os.truncate(name, os.path.getsize(name) - 40)
    assert start("out.jsonl", "--resume").wait() == 1
    assert Path("out.jsonl").read_text() == uninterrupted("jsonl", "--batch-size", "2")


def test_new_changed_failed_and_gone_files():
    for name in ("b-same", "c-changed", "d-gone", "f-failed"):
        save_color(f"in/{name}.png")
    Path("in/f-failed.png").write_bytes(b"")
    cli("classify", "in", "-o", "out.jsonl", code=1)
    disguise("in/b-same.png", BLUE)
    for name in ("a-new", "c-changed", "e-new", "f-failed"):
        save_color(f"in/{name}.png", GREEN, (20, 20))
    os.unlink("in/d-gone.png")
    expected = {"a-new": 1, "b-same": 0, "c-changed": 1, "d-gone": 0, "e-new": 1, "f-failed": 1}
    for _ in range(2):
        cli("classify", "in", "-o", "out.jsonl", "--resume")
        assert results() == [(f"in/{name}.png", index) for name, index in expected.items()]


def test_a_listed_file_that_is_gone_keeps_its_record():
    names = [str(save_color(name)) for name in ("z.png", "a.png")]
    listed = {"stdin": "\n".join(names).encode()}
    cli("classify", "--files-from", "-", "-o", "out.jsonl", **listed)
    os.unlink("z.png")
    cli("classify", "--files-from", "-", "-o", "out.jsonl", "--resume", **listed)
    assert results() == [("z.png", 0), ("a.png", 0)]


def test_a_drive_mounted_elsewhere_and_one_more_folder():
    save_color("drive/x/a.png")
    cli("classify", "drive", "-o", "out.jsonl")
    os.rename("drive", "moved")
    disguise("moved/x/a.png", BLUE)
    cli("classify", "moved", "-o", "out.jsonl", "--resume")
    assert results() == [("moved/x/a.png", 0)]
    save_color("other/x/a.png", GREEN)
    for _ in range(2):
        cli("classify", "moved", "other", "-o", "out.jsonl", "--resume", "--sort-into", "sorted")
        assert results() == [("moved/x/a.png", 0), ("other/x/a.png", 1)]
    assert os.path.exists("sorted/red/moved/x/a.png")


@pytest.mark.parametrize(
    "options, named",
    [
        (["-k", "2"], "--top-k was 1, and is 2"),
        (["--exact"], "another recipe"),
        (["--scores", "raw"], "--scores was softmax"),
        (["--min-score", "0.1"], "--min-score"),
        (["--format", "csv"], "--format was jsonl"),
        (["--labels", "names"], "other labels"),
        (["-m", "other.onnx"], "another model"),
        (["--precision", "fp16"], "--precision was fp32"),
        (["--device", "ascend"], "--device was cpu"),
        (["--shard", "1/1"], "--shard"),
    ],
)
def test_other_settings_are_refused(options, named):
    save_color("in/a.png")
    Path("names").write_text("a\nb\nc")
    color_model("other.onnx")
    cli("classify", "in", "-o", "out.jsonl")
    before = Path("out.jsonl").read_bytes()
    assert named in cli("classify", "in", "-o", "out.jsonl", "--resume", *options, code=2).stderr
    assert Path("out.jsonl").read_bytes() == before


def test_a_second_writer_is_refused():
    save_color("a.png")
    command = [*COMMAND, "classify", "--files-from", "-", "-o", "out.jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as run:
        run.stdin.write(b"a.png\n")
        wait_for(run, "out.jsonl", 1)
        for option in ("--resume", "--overwrite"):
            assert (
                "another run" in cli("classify", "a.png", "-o", "out.jsonl", option, code=2).stderr
            )
    assert (run.returncode, results()) == (0, [("a.png", 0)])


def test_what_may_replace_an_output():
    save_color("in/b.png")
    Path("in/a.png").touch()
    cli("classify", "in", "-o", "out.jsonl", "--fail-fast", code=1)
    for more in ([], ["--format", "text"]):
        assert (
            "did not finish" in cli("classify", "in/b.png", "-o", "out.jsonl", *more, code=2).stderr
        )
    cli("classify", "in/b.png", "-o", "out.jsonl", "--overwrite")
    cli("classify", "in/b.png", "-o", "out.jsonl")
    for mistake in (["-m", "nothing"], ["--device", "ascend"], ["--sort-into", "in/b.png/x"]):
        cli("classify", "in", "-o", "out.jsonl", "--overwrite", *mistake, code=2)
        cli("classify", "in", "-o", "new.jsonl", *mistake, code=2)
    assert results() == [("in/b.png", 0)]
    assert sorted(os.listdir()) == ["in", "out.jsonl", "out.jsonl.state"]
    os.unlink("out.jsonl.state")
    assert "without its" in cli("classify", "in", "-o", "out.jsonl", "--resume", code=2).stderr


@pytest.mark.parametrize("target", ["in/a.png", "list.txt", "model/m.onnx", "model/labels.txt"])
@pytest.mark.parametrize("option", ["-o", "--report"])
def test_no_output_replaces_what_is_read(target, option):
    save_color("in/a.png")
    color_model("model/m.onnx")
    Path("model/labels.txt").write_text("a\nb\nc")
    Path("list.txt").write_text("in")
    before = Path(target).read_bytes()
    options = ["--files-from", "list.txt", "-m", "model/m.onnx", "--format", "csv", "--overwrite"]
    assert "would overwrite" in cli("classify", *options, option, target, code=2).stderr
    assert Path(target).read_bytes() == before


def test_an_unplugged_drive_stops_the_run_resumably():
    fill(600)
    run = start("out.jsonl")
    wait_for(run, "out.jsonl", 1)
    os.rename("in", "unplugged")
    os.mkdir("in")  # The empty mount point.
    assert run.wait() == 2
    assert "not_found" not in Path("out.jsonl").read_text()
    cli("classify", "in", "-o", "out.jsonl", "--resume", code=2)
    os.rename("unplugged", "in")
    assert start("out.jsonl", "--resume").wait() == 1
    assert Path("out.jsonl").read_text() == uninterrupted("jsonl", "--batch-size", "2")


def test_a_file_that_crashes_the_decoder_stops_only_one_run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_DECODER)
    env = {"PYTHONPATH": str(tmp_path)}
    for number in range(190):  # A longer job would decode in worker processes.
        save_color(f"in/{number:03}.png", size=(13, 13) if number in (170, 171) else (8, 8))
    for number in range(100):
        Path(f"in/{number:03}.png").write_bytes(b"")
    cli(
        "classify",
        "in",
        "-o",
        "out.jsonl",
        "--threads",
        "1",
        "--batch-size",
        "4",
        env=env,
        code=-signal.SIGSEGV,
    )
    for _ in range(2):
        cli("classify", "in", "-o", "out.jsonl", "--resume", env=env, code=1)
        found = parse_jsonl(Path("out.jsonl").read_text())
        assert len(found) == 190
        assert [r["path"] for r in found if r.get("error_kind") == "crashed"] == [
            "in/170.png",
            "in/171.png",
        ]
    save_color("in/170.png", GREEN)
    cli("classify", "in", "-o", "out.jsonl", "--resume", env=env, code=1)
    assert results()[170] == ("in/170.png", 1)


def test_files_stored_in_format_1_still_open(here):
    shutil.copytree(DATA / "stored_v1", here, dirs_exist_ok=True)
    save_color("in/new.png", BLUE)
    cli(
        "classify",
        "in",
        "-m",
        "model.onnx",
        "--recipe",
        "recipe.toml",
        "-o",
        "out.jsonl",
        "--resume",
    )
    assert results() == [("in/gone.png", 1), ("in/new.png", 2)]
    assert cli("classify", "in", "-m", "model.onnx").stdout.split("\t")[2] == "blue"


def test_a_newer_state_is_refused():
    save_color("a.png")
    Path("out.jsonl").touch()
    Path("out.jsonl.state").write_text(json.dumps({"format_version": 2}) + "\n")
    assert "upgrade" in cli("classify", "a.png", "-o", "out.jsonl", "--resume", code=2).stderr


def test_a_second_card_with_the_same_names_is_refused_but_a_copy_is_not():
    for name, color in (("a/1.png", GREEN), ("a/2.png", GREEN), ("b/1.png", BLUE)):
        save_color(name, color)
    cli("classify", "a", "-o", "out.jsonl")
    assert "other images" in cli("classify", "b", "-o", "out.jsonl", "--resume", code=2).stderr
    assert results() == [("a/1.png", 1), ("a/2.png", 1)]
    shutil.copytree("a", "copy")
    save_color("copy/1.png", BLUE, (30, 30))
    cli("classify", "copy", "-o", "out.jsonl", "--resume")
    assert results() == [("copy/1.png", 2), ("copy/2.png", 1)]


def test_a_list_of_absolute_paths_that_have_moved(here):
    names = ["x/1.png", "x/2.png", "y/1.png"]
    for name in names:
        save_color(f"first/{name}")

    def run(root):
        listed = "\n".join(str(here / root / name) for name in names).encode()
        cli("classify", "--files-from", "-", "-o", "out.jsonl", "--resume", stdin=listed)

    run("first")
    os.rename("first", "second")
    disguise("second/y/1.png", BLUE)
    save_color("second/x/2.png", GREEN, (30, 30))
    for _ in range(2):
        run("second")
        assert results() == [(f"{here}/second/{n}", i) for n, i in zip(names, (0, 1, 0))]


def test_failing_fast_again_leaves_one_record_for_each_input():
    save_color("in/b.png")
    Path("in/a.png").touch()
    cli("classify", "in", "-o", "out.jsonl", code=1)
    cli("classify", "in", "-o", "out.jsonl", "--resume", "--fail-fast", code=1)
    assert results() == [("in/a.png", None), ("in/b.png", 0)]
