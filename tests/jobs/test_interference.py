"""What happens to a job's files while it runs, and on systems with other rules than Linux's."""

import errno
import json
import os
import resource
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from common import BLUE, COMMAND, cli, save_color

pytestmark = pytest.mark.usefixtures("color_default")


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


@contextmanager
def halfway(output):
    """Run a job of two images, and enter the block when the first has its record."""
    save_color("a.png"), save_color("b.png", BLUE)
    command = [*COMMAND, "classify", "--files-from", "-", "-o", output]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as run:
        run.stdin.write(b"a.png\n")
        while not (os.path.exists(output) and "a.png" in Path(output).read_text()):
            assert run.poll() is None
            time.sleep(0.01)
        yield run
        run.said = run.communicate(b"b.png\n")[1].decode()


def whole(format):
    return cli("classify", "a.png", "b.png", "--format", format).stdout


def test_a_second_writer_of_text_is_refused():
    with halfway("out.txt") as run:
        assert "another run" in cli("classify", "b.png", "-o", "out.txt", code=2).stderr
    assert run.returncode == 0
    assert Path("out.txt").read_text() == whole("text")


@pytest.mark.parametrize("output, format", [("out.txt", "text"), ("out.csv", "csv")])
def test_a_deleted_output_is_written_again(output, format):
    with halfway(output) as run:
        for path in Path().glob("out.*"):
            path.unlink()
    assert (run.returncode, Path(output).read_text()) == (0, whole(format))
    assert "written again" in run.said


def test_an_emptied_output_is_written_again_or_is_an_error():
    with halfway("out.jsonl") as run:
        Path("out.jsonl").write_text("")
    assert (run.returncode, Path("out.jsonl").read_text()) == (0, whole("jsonl"))
    with halfway("out.txt") as run:
        Path("out.txt").write_text("")
    assert (run.returncode, "another program overwrote" in run.said) == (2, True)


@pytest.mark.parametrize("by_last_release", [False, True])
def test_what_was_sorted_once_is_left_alone(by_last_release):
    for name in "abc":
        save_color(f"in/{name}.png")
    command = ("classify", "in", "-o", "out.jsonl", "--resume", "--sort-into")
    cli(*command, "sorted")
    if by_last_release:
        lines = [json.loads(line) for line in Path("out.jsonl.state").read_text().splitlines()]
        kept = (
            {k: v for k, v in line.items() if k not in ("revision", "sorted")} for line in lines
        )
        Path("out.jsonl.state").write_text("".join(json.dumps(line) + "\n" for line in kept))
    os.remove("sorted/red/a.png")
    os.renames("sorted/red/b.png", "sorted/green/b.png")
    save_color("in/d.png", BLUE)
    for _ in range(2):
        cli(*command, "sorted")
        assert files_in("sorted") == ["blue/d.png", "green/b.png", "red/c.png"]
    cli(*command, "elsewhere")
    assert files_in("elsewhere") == ["blue/d.png", "red/a.png", "red/b.png", "red/c.png"]


def test_no_room_for_the_index_of_a_resumed_run():
    save_color("a.png")
    cli("classify", "a.png", "-o", "out.jsonl")
    first, started, line, _ = Path("out.jsonl.state").read_text().splitlines(keepends=True)
    lines = (line.replace("a.png", f"{number:0200}.png") for number in range(5000))
    Path("out.jsonl.state").write_text(state := "".join([first, started, *lines]))
    done = subprocess.run(
        [*COMMAND, "classify", "a.png", "-o", "out.jsonl", "--resume"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "temporary index" in done.stderr) == (2, True), done.stderr
    assert Path("out.jsonl.state").read_text() == state


def test_a_copy_that_a_killed_run_left_is_removed():
    save_color("in/a.png")
    command = ("classify", "in", "-o", "out.jsonl", "--resume", "--sort-into", "sorted")
    cli(*command)
    state = Path("out.jsonl.state")
    state.write_text(state.read_text().removesuffix('{"finished": true}\n'))
    save_color("sorted/blue/deep/.infer-cli-0123.part")
    cli(*command)
    assert files_in("sorted") == ["red/a.png"]


@pytest.mark.parametrize("stem", ["x" * 251, "猫" * 83])
def test_a_collision_on_the_longest_name(stem):
    for folder, color in (("one", (250, 0, 0)), ("two", (240, 0, 0))) * 2:
        cli("classify", save_color(f"{folder}/{stem}.png", color), "--sort-into", "sorted")
    copies = {path.read_bytes() for path in Path("sorted/red").glob("*.png")}
    assert copies == {path.read_bytes() for path in Path().glob("???/*.png")}
    assert len(files_in("sorted")) == 2


@pytest.mark.parametrize("mode", ["copy", "link"])
@pytest.mark.parametrize("code", [errno.ENOTSUP, errno.EINVAL, errno.EPERM, errno.ENOSYS])
def test_sorting_onto_a_card_without_links_or_permissions(mode, code, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError(code, os.strerror(code))

    picture = save_color("a.png")
    cli("classify", picture)  # This fills the cache, which is not on the card.
    for name in ("link", "chmod"):
        monkeypatch.setattr(os, name, refuse)
    monkeypatch.setattr(shutil, "copystat", refuse)
    cli("classify", picture, "--sort-into", "sorted", "--sort-mode", mode)
    assert files_in("sorted") == ["red/a.png"]
    assert Path("sorted/red/a.png").read_bytes() == picture.read_bytes()


def test_no_open_file_is_replaced_or_removed_which_windows_forbids(monkeypatch, here):
    def as_on_windows(function):
        def checked(*paths, **keywords):
            held = {file.path for file in psutil.Process().open_files()}
            if any(
                Path(p).resolve().parent == here and str(Path(p).resolve()) in held for p in paths
            ):
                raise PermissionError(errno.EACCES, "it is being used by another process")
            return function(*paths, **keywords)

        return checked

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, as_on_windows(getattr(os, name)))
    save_color("a.png"), save_color("b.png", BLUE)
    cli("classify", "a.png", "-o", "out.csv")
    cli("classify", "a.png", "b.png", "-o", "out.csv", "--resume")
    assert Path("out.csv").read_text() == whole("csv")
    cli("classify", "a.png", "-o", "out.csv", "--format", "text")
    cli("classify", "a.png", "-o", "never.csv", "--recipe", "missing", code=2)
    assert sorted(os.listdir()) == ["a.png", "b.png", "out.csv"]
