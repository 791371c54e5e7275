"""Gates that catch a worse model."""

import itertools
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from common import cli
from score_support import evaluated, logit_model, save_logits

pytestmark = pytest.mark.usefixtures("here")
ANIMALS = ["cat", "dog", "bird"]
MODEL = ["-m", "m.onnx"]


def answer(path, label):
    save_logits(f"in/{path}.png", *(3 * (name == label) for name in ANIMALS))


@pytest.fixture
def animals():
    """Ten of each, and a baseline that gets all right but the first two cats."""
    logit_model("m.onnx", 3, labels=ANIMALS)
    for label, number in itertools.product(ANIMALS, range(10)):
        answer(f"{label}/{number}", "dog" if label == "cat" and number < 2 else label)
    cli("classify", "in", *MODEL, "-o", "before.jsonl")


def gated(*options, code=0):
    return evaluated("in", *MODEL, "--baseline", "before.jsonl", *options, code=code)


def test_min_recall_holds_for_the_worst_class(animals):
    (gate,) = evaluated("in", *MODEL, "--min-recall", "0.8")["gates"]
    assert (gate["name"], gate["value"], gate["label"]) == ("min-recall", 0.8, "cat")
    for number in range(10):
        answer(f"bird/{number}", "cat")
    found = evaluated("in", *MODEL, "--min-recall", "0.1", "--min-top1", "0.5", code=3)
    assert [(g["passed"], g.get("label")) for g in found["gates"]] == [
        (True, None),
        (False, "bird"),
    ]


def test_changes_are_fixed_or_broken_in_every_form(animals):
    answer("cat/0", "cat"), answer("cat/1", "bird"), answer("cat/new", "dog")
    for number in range(9):
        answer(f"bird/{number}", "cat")
    files = ["--junit", "out.xml", "--summary", "out.md"]
    found = gated("--max-drop", "0.2", "--min-recall", "0.5", *files, code=3)["baseline"]
    assert [found[key] for key in ("paired", "changed", "fixed", "broken")] == [30, 11, 1, 9]
    assert (found["top1_before"], found["top1"], found["drop"]) == (28 / 30, 20 / 30, 8 / 30)
    assert found["p_value"] == pytest.approx(22 / 1024)
    assert [change["effect"] for change in found["changes"][-3:]] == ["broken", "fixed", None]

    suite = ElementTree.parse("out.xml").find("testsuite")
    failures = {case.get("name"): case.findtext("failure") for case in suite.iter("testcase")}
    assert list(failures) == ["min-recall", "max-drop", "every-image-classified"]
    assert "2 bird: recall 0.1" in failures["min-recall"]
    assert "in/bird/0.png: was 2 bird, now 0 cat (broken)" in failures["max-drop"]
    for text in (Path("out.md").read_text(), suite.findtext("system-out")):
        for words in ("1 fixed, 9 broken", "significantly worse", "p = 0.021", "fell by 0.266667"):
            assert words in text
        assert "lowest recall, of class 2 bird" in text


def test_max_drop_lifts_the_default_of_no_changes(animals):
    answer("cat/0", "cat"), answer("dog/0", "cat")
    gated(code=3)
    gated("--max-drop", "0")
    gated("--max-drop", "0", "--max-changed", "1", code=3)
    for number in (1, 2, 3):
        answer(f"dog/{number}", "cat")
    assert (
        "could be chance" in cli("eval", "in", *MODEL, "--baseline", "before.jsonl", code=3).stdout
    )
    gated("--max-drop", "0.1")
    gated("--max-drop", "0.09", code=3)


def test_deleting_the_images_is_no_way_to_pass(animals):
    shutil.rmtree("in/bird")
    assert gated("--max-drop", "0.1", code=3)["baseline"]["broken"] == 10


def test_a_reordered_model_has_nothing_broken(animals):
    logit_model("m.onnx", 3, labels=ANIMALS[::-1])
    for path in Path("in").glob("*/*"):
        is_wrong = path.parent.name == "cat" and int(path.stem) < 2
        label = "dog" if is_wrong else path.parent.name
        save_logits(path, *(3 * (name == label) for name in ANIMALS[::-1]))
    found = gated("--max-drop", "0")["baseline"]
    assert (found["changed"], found["top1_before"], found["drop"]) == (0, 28 / 30, 0)


def test_a_gate_without_a_measure_never_passes(animals):
    assert "needs --baseline" in cli("eval", "in", *MODEL, "--max-drop", "0", code=2).stderr
    for gate in ("--max-drop", "--min-recall"):
        done = cli("eval", "in/cat", *MODEL, "--baseline", "before.jsonl", gate, "0", code=2)
        assert "no image has a known class" in done.stderr
    answer("cat/new", "cat")
    Path("truth.csv").write_text("cat/new.png,cat\n")
    options = ["--baseline", "before.jsonl", "--truth", "truth.csv", "--max-drop", "1"]
    assert "are in the baseline" in cli("eval", "in", *MODEL, *options, code=2).stderr


ONE_OUTPUT = {
    "plain": [],
    "threshold": ["--threshold", "0.5"],
    "one label": ["--labels", "one.txt"],
    "two labels": ["--labels", "two.txt"],
}


@pytest.mark.parametrize("logits", [(-2, 1, 3), (1, 2, 3), (-1, -2, -3)], ids=str)
@pytest.mark.parametrize("before, now", [*itertools.product(ONE_OUTPUT, repeat=2)])
def test_a_negated_logit_changes_every_image(before, now, logits):
    Path("one.txt").write_text("dog\n"), Path("two.txt").write_text("cat\ndog\n")
    for number, logit in enumerate(logits):
        save_logits(f"in/{number}.png", logit)
    logit_model("m.onnx", 1), logit_model("negated.onnx", 1, sign=-1)
    name = "before.csv" if logits[0] > 0 else "before.jsonl"
    cli("classify", "in", *MODEL, *ONE_OUTPUT[before], "-o", name)
    if before == now or logits[0] < 0 < logits[1]:
        os.remove(f"{name}.state")  # Only the records are usually committed.
    options = ["in", "--baseline", name, *ONE_OUTPUT[now]]
    assert evaluated(*options, *MODEL)["baseline"]["changed"] == 0
    assert evaluated(*options, "-m", "negated.onnx", code=3)["baseline"]["changed"] == 3


def test_a_lone_score_counts_by_its_side_and_keeps_its_record():
    logit_model("m.onnx", 1, labels=["dog"])
    save_logits("in/dog/a.png", -2), save_logits("in/dog/b.png", 2)
    assert evaluated("in", *MODEL, "--min-top1", "0.9", code=3)["top1"] == 0.5
    save_logits("in/cat/c.png", -1)
    found = evaluated("in", *MODEL, "-o", "out.csv")
    assert found["confusion_matrix"]["counts"] == [[1, 0], [1, 1]]
    assert Path("out.csv").read_text().splitlines()[2] == "in/dog/a.png,0,dog,0.119203,,1,dog"
    ranking = evaluated("in", *MODEL, "--find-recipe")["ranking"]
    assert next(row["top1"] for row in ranking if "metadata" in row["recipe"]) == 2 / 3


@pytest.mark.parametrize("name", ["before.jsonl", "before.csv"])
def test_any_label_of_several_is_a_change(name):
    logit_model("m.onnx", 3, "Sigmoid", ["cat", "a;b", "=bird"])
    rows = {"same": (2, 1, -1), "lost": (2, 1, -1), "rid": (2, -1, 1), "none": (-1, -2, -3)}
    rows["turned"] = (2, 1, -1)
    for stem, row in rows.items():
        save_logits(f"in/{stem}.png", *row)
    options = [*MODEL, "--threshold", "0.5"]
    cli("classify", "in", *options, "-o", name)
    assert evaluated("in", *options, "--baseline", name)["baseline"]["changed"] == 0

    rows |= {"lost": (2, -1, -1), "rid": (2, -1, -1), "none": (-2, -1, -3), "turned": (1, 2, -1)}
    for stem, row in rows.items():
        save_logits(f"in/{stem}.png", *row)
    Path("truth.csv").write_text("path,labels\nlost.png,cat;a\\x3bb\nrid.png,cat\nnone.png,\n")
    found = evaluated("in", *options, "--baseline", name, "--truth", "truth.csv", code=3)
    assert [
        (c["before_labels"], c["labels"], c["effect"]) for c in found["baseline"]["changes"]
    ] == [
        (["cat", "a;b"], ["cat"], "broken"),
        (["cat", "=bird"], ["cat"], "fixed"),
    ]
    assert found["baseline"]["drop"] == 0

    for stem in rows:  # A model that says yes to all keeps its best label and its recall.
        save_logits(f"in/{stem}.png", 3, 2, 1)
    gates = ["--baseline", name, "--truth", "truth.csv", "--max-drop", "0.34"]
    found = evaluated("in", *options, *gates, code=3)["gates"]
    assert [(g["name"], g["passed"]) for g in found] == [("max-drop", True), ("max-drop-f1", False)]
    assert found[1]["value"] == pytest.approx(6 / 7 - 6 / 12)

    os.remove(f"{name}.state")
    assert "made with --threshold" in cli("eval", "in", *MODEL, "--baseline", name, code=2).stderr


def test_lone_scores_of_another_kind_are_no_baseline():
    logit_model("m.onnx", 1), save_logits("in/a.png", -2)
    for before, now in (([], ["--scores", "raw"]), (["--scores", "raw"], [])):
        cli("classify", "in", *MODEL, *before, "-o", "before.csv")
        done = cli("eval", "in", *MODEL, *now, "--baseline", "before.csv", code=2)
        assert "another kind of scores" in done.stderr
