"""A job that the last release left unfinished resumes, though a fix has changed its answers."""

import os
import shutil
from pathlib import Path

import pytest
from common import DATA, cli, parse_jsonl

pytestmark = pytest.mark.usefixtures("here")
COMMAND = ("classify", "in", "-m", "model.onnx", "-o", "out.jsonl")


def unpack(name):
    """Lay out the job, and return its one record. Its two pictures are the same."""
    shutil.copytree(DATA / "unfinished_c427285" / name, ".", dirs_exist_ok=True)
    os.utime("in/a.png", (0, 0))
    return output()[0]


def output():
    return parse_jsonl(Path("out.jsonl").read_text())


@pytest.mark.parametrize("name, part", [("self_scaling", "recipe"), ("bytes", "scores")])
def test_the_first_runs_guess_is_kept_and_announced(name, part):
    before = unpack(name)
    assert f"keeps the {part} that an earlier release" in cli(*COMMAND, "--resume").stderr
    assert [record["score"] for record in output()] == pytest.approx([before["score"]] * 2, 1e-4)
    cli(*COMMAND, "--overwrite")
    assert output()[0]["score"] != pytest.approx(before["score"], 1e-4)


@pytest.mark.parametrize(
    "name, labels",
    [
        ("code_page", ["ação", "coração", "maçã"]),
        ("numbered", ["red", "green", "blue"]),
        ("tagger", ["blue_theme", "green_theme", "red_theme"]),
    ],
)
def test_labels_that_were_misread_are_corrected_in_every_record(name, labels):
    before = unpack(name)
    options = ["--labels", "names.txt"] if Path("names.txt").exists() else []
    assert before["label"] not in labels
    for _ in range(2):
        assert "and replace them" in cli(*COMMAND, "--resume", *options).stderr
        assert [record["label"] for record in output()] == [labels[before["index"]]] * 2


def test_a_model_in_training_mode_is_still_the_same_model():
    unpack("training_mode")
    cli(*COMMAND, "--resume")
    assert [record["path"] for record in output()] == ["in/a.png", "in/b.png"]


@pytest.mark.parametrize(
    "options, named",
    [
        (["--labels", "other.txt"], "other labels"),
        (["--labels", "names.txt", "--recipe", "keras-tf"], "another recipe"),
        (["--labels", "names.txt", "--exact"], "another recipe"),
        (["--labels", "names.txt", "--scores", "raw"], "--scores was softmax"),
    ],
)
def test_the_users_own_changes_are_still_refused(options, named):
    before = unpack("numbered")
    Path("other.txt").write_text("cat\ndog\nbird\n")
    assert named in cli(*COMMAND, "--resume", *options, code=2).stderr
    assert output() == [before]
