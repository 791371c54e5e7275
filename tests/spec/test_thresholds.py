"""Two classes from one output, and several labels for a picture."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from common import DATA, cli, parse_jsonl, records, softmax, whole_set
from score_support import logit_model, save_logits, sigmoid

import infer_cli as ic
from infer_cli.spec.heads.monotonic import Raw
from infer_cli.spec.labels import INDICES

pytestmark = pytest.mark.usefixtures("here")
TAGS = ["cat", "dog", "sofa; bed", "tree"]


def answers(*arguments):
    return [(r["index"], r["label"], r["score"]) for r in records("in", "-m", "m.onnx", *arguments)]


def near(value):
    return pytest.approx(value, 1e-5)


@pytest.fixture
def three():
    for name, logit in (("a", -2), ("b", 0), ("c", 1)):
        save_logits(f"in/{name}.png", logit)


@pytest.fixture
def tagged():
    logit_model("m.onnx", 4, "Sigmoid", TAGS)
    save_logits("in/a.png", 1, -3, 2, 0)
    save_logits("in/b.png", -2, -1, -3, -4)
    Path("in/c.png").touch()


@pytest.mark.parametrize("tail", ["Identity", "Sigmoid"])
def test_two_labels_split_one_output_at_a_half(tail, three):
    logit_model("m.onnx", 1, tail, ["cat", "dog"])
    low, high = near(sigmoid(2)), near(sigmoid(1))
    assert answers() == [(0, "cat", low), (1, "dog", 0.5), (1, "dog", high)]
    assert answers("--threshold", "0.8")[2] == (0, "cat", near(sigmoid(-1)))
    with ic.Classifier("m.onnx", top_k=5, min_score=0.6) as classifier:
        assert classifier.labels == ("cat", "dog")
        assert classifier("in/c.png").top == ((1, "dog", high), (0, "cat", near(sigmoid(-1))))
        assert [r.unsure for r in classifier.stream("in")] == [False, True, False]


@pytest.mark.parametrize("labels, names", [(None, ["0", "1"]), (["dog"], ["not dog", "dog"])])
def test_without_two_labels_it_takes_a_threshold(labels, names, three):
    logit_model("m.onnx", 1, labels=labels)
    name = labels[0] if labels else "0"
    assert answers("-k", "2") == [(0, name, near(sigmoid(x))) for x in (-2, 0, 1)]
    assert "--threshold" in cli("classify", "in", "-m", "m.onnx").stderr
    done = cli("classify", "in", "-m", "m.onnx", "--threshold", "0.6", "--sort-into", "out")
    assert done.stderr == ""
    assert [sorted(os.listdir(f"out/{name}")) for name in names] == [["a.png", "b.png"], ["c.png"]]


def test_raw_logits_are_split_at_zero(three):
    logit_model("m.onnx", 1, labels=["cat", "dog"])
    assert answers("--scores", "raw") == [(0, "cat", 2), (1, "dog", 0), (1, "dog", 1)]
    assert [a[0] for a in answers("--scores", "raw", "--threshold", "-3")] == [1, 1, 1]
    assert answers("--scores", "softmax") == answers()


@pytest.mark.parametrize("tail", ["Identity", "Softmax", "LogSoftmax"])
def test_a_threshold_moves_the_line_of_a_softmax_over_two(tail):
    logit_model("m.onnx", 2, tail)
    save_logits("in/a.png", 2, 1)
    assert answers("--threshold", "0.25") == [(1, "1", near(softmax([2, 1])[1]))]
    assert answers("--threshold", "0.3") == answers()


def test_the_reported_model():
    folder = whole_set("faults/one_logit")
    options = ["-m", folder / "model.onnx", "--labels", folder / "names.txt"]
    assert [r["label"] for r in records(folder / "val", *options)] == ["bright", "dark"]
    cli("eval", folder / "val", *options, "--min-top1", "1")


@pytest.mark.parametrize(
    "outputs, options, complaint",
    [
        (1, ["--threshold", "50"], "scores run from 0 to 1"),
        (3, ["--threshold", "-0.1"], "scores run from 0 to 1"),
        (1, ["--threshold", "nan"], "not a number"),
        (1, ["--labels", "three.txt"], "3 labels"),
    ],
)
def test_what_is_refused(outputs, options, complaint, three):
    logit_model("m.onnx", outputs)
    Path("three.txt").write_text("a\nb\nc\n")
    assert complaint in cli("classify", "in", "-m", "m.onnx", *options, code=2).stderr


@pytest.mark.parametrize("k", ["1", "4"])
def test_every_label_that_reaches_the_threshold(k, tagged):
    a, b, _ = records("in", "-m", "m.onnx", "--threshold", "0.5", "-k", k, code=1)
    assert [(p["label"], p["score"]) for p in a["top"]] == [
        ("sofa; bed", near(sigmoid(2))),
        ("cat", near(sigmoid(1))),
        ("tree", 0.5),
    ]
    assert (a["unsure"], b["unsure"], [p["label"] for p in b["top"]]) == (False, True, ["dog"])
    found = ic.classify("in", "m.onnx", threshold=0.5, top_k=int(k))
    assert [(len(r.top), r.unsure) for r in found] == [(3, False), (1, True), (0, False)]


def test_several_labels_in_csv_text_and_folders(tagged):
    options = ["in", "-m", "m.onnx", "--threshold", "0.6", "--min-score", "0.1"]
    cli("classify", *options, "-o", "out.csv", "--sort-into", "out", "--report", "r.html", code=1)
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines(), strict=True))
    assert [(r["label"], r["unsure"], r["labels"]) for r in rows] == [
        ("sofa; bed", "false", "sofa\\x3b bed;cat"),
        ("dog", "true", "dog"),
        ("", "", ""),
    ]
    assert all(None not in row and None not in row.values() for row in rows)
    places = sorted(path.as_posix() for path in Path("out").glob("*/*"))
    assert places == ["out/_unsure/b.png", "out/cat/a.png", "out/sofa; bed/a.png"]
    lines = cli("classify", *options, code=1).stdout.splitlines()
    assert [line.split("\t")[2] for line in lines] == ["sofa; bed", "cat", "dog"]


def test_bare_logits_need_scores_sigmoid_and_a_note_says_so():
    logit_model("m.onnx", 3)
    options = [save_logits("a.png", 3, 2, -1), "-m", "m.onnx", "--threshold", "0.5"]
    assert "--scores sigmoid" in cli("classify", *options).stderr
    assert len(records(*options)[0]["top"]) == 1
    assert len(records(*options, "--scores", "sigmoid")[0]["top"]) == 2


def test_several_labels_on_cuda(tagged, gpu):
    options = ["in", "-m", "m.onnx", "--threshold", "0.6", "--format", "text"]
    on_card = cli("classify", *options, "--device", "cuda", "--precision", "fp32", code=1)
    assert on_card.stdout == cli("classify", *options, "--device", "cpu", code=1).stdout


def test_a_resumed_job_keeps_its_threshold(tagged):
    job = ["classify", "in", "-m", "m.onnx", "--resume", "-o"]
    cli(*job, "a.jsonl", "--threshold", "0.5", code=1)
    before = Path("a.jsonl").read_text()
    cli(*job, "a.jsonl", "--threshold", "0.5", code=1)
    assert Path("a.jsonl").read_text() == before and len(parse_jsonl(before)[0]["top"]) == 3
    assert "--threshold was 0.5" in cli(*job, "a.jsonl", "--threshold", "0.6", code=2).stderr
    cli(*job, "b.jsonl", "--min-score", "0.5", code=1)
    assert "--threshold was None" in cli(*job, "b.jsonl", "--threshold", "0.5", code=2).stderr
    first_lines = (Path(f"{name}.jsonl.state").read_text().splitlines()[0] for name in "ab")
    assert [json.loads(line)["format_version"] for line in first_lines] == [2, 1]


def test_convert_stores_the_threshold(three):
    logit_model("plain.onnx", 1, labels=["dog"])
    cli("convert", "plain.onnx", "--threshold", "0.6", "-o", "m.onnx")
    assert [a[1] for a in answers()] == ["not dog", "not dog", "dog"]
    assert [a[1] for a in answers("--threshold", "0.1")] == ["dog"] * 3
    save_logits("in/d.png", 0.4375)  # Over the threshold as a logit, and not as a number.
    assert [a[0] for a in answers("--scores", "raw")] == [0, 0, 1, 1]
    assert json.loads(cli("inspect", "m.onnx", "--json").stdout)["threshold"] == 0.6
    cli("convert", "plain.onnx", "-o", "same.onnx")
    for name, version in (("m.onnx", "2"), ("same.onnx", "1")):
        metadata = {entry.key: entry.value for entry in onnx.load(name).metadata_props}
        assert metadata["infer_cli.format_version"] == version


def test_stored_files_with_a_threshold_keep_opening(three):
    found = records("in", "-m", DATA / "stored_v2/threshold.onnx")
    assert [r["label"] for r in found] == ["not dog", "not dog", "dog"]
    for name in ("threshold.jsonl", "threshold.jsonl.state"):
        Path(name).write_bytes((DATA / "stored_v2" / name).read_bytes())
    cli("classify", "in", "-m", DATA / "stored_v2/threshold.onnx", "-o", name[:-6], "--resume")
    assert parse_jsonl(Path("threshold.jsonl").read_text()) == found


def test_the_best_of_many_classes_are_those_of_a_full_sort():
    rows = np.random.default_rng(0).integers(0, 400, (20, 3000)).astype(float)  # With ties.
    rows[3, 7] = np.nan
    ranked = Raw("raw").rank(rows, 12, INDICES)
    expected = np.argsort(-rows, 1, kind="stable")[:, :12].tolist()
    assert [[p.index for p in top] for top in ranked] == [*expected[:3], [], *expected[4:]]
