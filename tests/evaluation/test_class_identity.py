"""Which class a truth file, a folder or a baseline means, where names and numbers could differ."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from common import BLUE, GREEN, RED, cli, save_color, save_model

import infer_cli as ic
from infer_cli.evaluation.truth_classes import classes_of
from infer_cli.evaluation.truth_files import read_rows
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.lookup import ClassLookup

pytestmark = pytest.mark.usefixtures("here")

COLORS = ["red", "green", "blue"]


def classes_in(content):
    """Read a truth file whose lines are separated by bars, for a model with two cranes."""
    (path := Path("truth.csv")).write_text(content.replace("|", "\n"))
    classes = ClassLookup(Labels([*COLORS, "crane", "crane"], ""), 5)
    return classes_of(read_rows(path, classes), classes, path)


@pytest.mark.parametrize(
    "content, expected, words",
    [
        (
            "path,index,label,score,error|a.png,0,red,1,|b.png,0,blue,1,",
            [0, 2],
            "line 3 has 'blue'",
        ),
        ("index,path,label|2,a.png,red|0,b.png,green|1,c.png,blue", [0, 1, 2], "in 3 rows"),
        ("index,path,Klasse|2,a.png,red|0,b.png,green", [0, 1], "disagree"),
        ("path;class_id;class_name|a.png;3;blue|b.png;1;red", [2, 0], "disagree"),
        ("path,label,class_name|a.png,3,blue|b.png,1,red", [2, 0], "disagree"),
        ("path,index,label|a.png,2,1|b.png,2,2|c.png,2,2", [1, 2, 2], "disagree"),
        ("path,index,label|a.png,2,0|b.png,2,1", [0, 1], "disagree"),
        ("path,index,label|a.png,4,crane|b.png,3,crane|c.png,0,red", [4, 3, 0], ""),
        ("path,index,label,label_2|a.png,2,blue,red|b.png,0,red,blue", [2, 0], ""),
        ("path,index,label,truth|a.png,2,blue,red|b.png,0,red,red", [0, 0], ""),
        ("path,label,fixed|a.png,blue,red|b.png,red,", [2, 0], "'fixed' differs"),
        ("path,index,label|a.png,2,blau|b.png,0,rot", [2, 0], "taken from 'index'"),
        ("path,index,label|a.png,2,navy|b.png,0,red", [2, 0], "line 2 has 'navy'"),
        ("path,index,label|a.png,2,|b.png,0,red", [2, 0], "the index counts"),
        ("filename, blue, red, green|a.png, 1, 0, 0|b.png, 0, 1, 0", [2, 0], ""),
        ("image,blue,red|a,1.0,0.0|b,0.0,1.0", [2, 0], ""),
        (",path,label_blue,label_red|0,a.png,True,False|1,b.png,False,True", [2, 0], ""),
        ("index,path,blue,red|0,a.png,x,|1,b.png,,x", [2, 0], ""),
        ("path,blue,red,is_valid|a.png,1,0,1|b.png,0,1,0", [2, 0], ""),
        ("path,blue,red|a.png,1E+00,0E+00|b.png,0E+00,1E+00", [2, 0], ""),
        ("```csv|a.png 2.000000000000000000e+00|b.png 0|```", [2, 0], ""),
        ("path,green|a.png,1|b.png,0", [1, 0], ""),
    ],
)
def test_the_columns_that_count(content, expected, words, caplog):
    assert classes_in(content) == expected
    assert words in caplog.text if words else not caplog.text


@pytest.mark.parametrize(
    "content, complaint",
    [
        ("path,index,label|a.png,0,red|b.png,0,gren", "'gren' matches no label"),
        ("index,path,label|0,a.png,rot|1,b.png,blau", "'rot' matches no label"),
        ("path,index,label|a.png,0,crane", "several labels"),
        ("index,path,label|2,a.png,red|0,b.png,", "line 3 of truth.csv has no class"),
        ("path,red,blue|a.png,1,0|b.png,1,1", "line 3 of truth.csv marks 'red' and 'blue'"),
        ("path,red,blue|a.png,1,0|b.png,0,0", "line 3 of truth.csv marks no class"),
        ("path,red|a.png,1|b.png,0", "line 3 of truth.csv marks no class"),
        ("path,rot,blau|a.png,1,0|b.png,0,1", "'rot' matches no label"),
        ("a.png,1|b.png,5|c.png,5", "numbered from 1"),
    ],
)
def test_a_class_in_doubt_is_an_error(content, complaint):
    with pytest.raises(ic.Error) as error:
        classes_in(content)
    assert complaint in f"{error.value} {error.value.hint}"


def model_with(indices, names=None, classes=3):
    """Return the options for a model that gives red, green and blue pictures these indices."""
    weights = np.zeros((3, classes), np.float32)
    weights[range(3), indices] = 1
    graph = f"""(float[N,3,8,8] x) => (float[N,{classes}] y) {{
        pooled = GlobalAveragePool(x)  flat = Flatten(pooled)  y = MatMul(flat, w) }}"""
    metadata = {"infer_cli.labels": json.dumps(names)} if names else {}
    path = save_model(f"{len([*Path().glob('*.onnx')])}.onnx", graph, metadata, w=weights)
    return ["-m", path, "--recipe", "torchvision"]


def save_pictures(folders):
    for number, (folder, color) in enumerate(zip(folders, (RED, GREEN, BLUE))):
        save_color(f"data/{folder}/{number}.png", color)


@pytest.mark.parametrize("baseline", ["before.jsonl", "before.csv"])
@pytest.mark.parametrize(
    "before, indices, names, changed, by_index",
    [
        (COLORS, [0, 1, 2], ["green", "red", "blue"], 2, False),
        (COLORS, [2, 0, 1], ["green", "blue", "red"], 0, False),
        (COLORS, [0, 1, 2], ["rot", "green", "blue"], 0, True),
        (COLORS, [1, 0, 2], None, 2, True),
        (None, [0, 1, 2], COLORS, 0, True),
        (None, [1, 0, 2], None, 2, False),
        (["crane", "crane", "=x"], [1, 0, 2], ["crane", "crane", "=x"], 2, False),
    ],
)
def test_a_baseline_is_compared_by_name(before, indices, names, changed, by_index, baseline):
    save_pictures(["", "", ""])
    cli("classify", "data", "-o", baseline, *model_with([0, 1, 2], before))
    arguments = ["data", "--baseline", baseline, "--json", *model_with(indices, names)]
    done = cli("eval", *arguments, code=3 if changed else 0)
    assert json.loads(done.stdout)["baseline"]["changed"] == changed
    assert ("compared by index" in done.stderr) == by_index


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize(
    "classes, answers, written, top1, words",
    [
        (1001, [1, 282, 1000], [0, 281, 999], 1, "1 is added to each"),
        (1001, [11, 282, 500], [10, 281, 7], 2 / 3, "66.7% with that offset, and 0.0% without"),
        (1001, [1, 282, 1000], [1, 282, 1000], 1, None),
        (1001, [11, 282, 500], [3, 281, 7], 0, "may be numbered 1 lower"),
        (1000, [0, 281, 500], [1, 282, 501], 0, "may be numbered 1 higher"),
        (3, [1, 2, 0], [0, 1, 2], 0, None),
    ],
)
def test_numbers_that_are_off_by_one(classes, answers, written, top1, words, from_file):
    save_pictures(["", "", ""] if from_file else written)
    Path("truth").write_text("".join(f"{n}.png {true}\n" for n, true in enumerate(written)))
    truth = ["--truth", "truth"] if from_file else []
    done = cli("eval", "data", "--json", *truth, *model_with(answers, classes=classes))
    assert json.loads(done.stdout)["top1"] == top1
    assert words in done.stderr if words else "that offset" not in done.stderr


def test_named_classes_are_never_shifted():
    save_pictures(["background", "a", "b"])
    done = cli("eval", "data", "--json", *model_with([1, 2, 3], ["background", *"abc"], 4))
    assert json.loads(done.stdout)["top1"] == 0
    assert "offset" not in done.stderr


@pytest.mark.parametrize("names", [COLORS, ["red", "green", "unsure"]])
def test_the_unsure_folder_of_a_sorted_run_is_passed_over(names):
    save_pictures(["", ""])
    save_color("data/gray.png", (124, 116, 104))
    model = model_with([0, 1, 2], names)
    cli("classify", "data", "--sort-into", "sorted", "--min-score", "0.6", *model)
    done = cli("eval", "sorted", "--json", "--min-top1", "1", *model)
    assert json.loads(done.stdout)["scored"] == 2
    assert "not scored: 1 image in _unsure" in done.stderr


def test_many_unknown_classes_among_many_labels_are_refused_quickly():
    names = [f"species {n}, genus {n}" for n in range(21_000)]
    unknown = ["expresso", *(f"species x{n}" for n in range(99))]
    start = time.process_time()
    with pytest.raises(ic.Error, match=r"21000 'espresso'.*and 90 more"):
        ClassLookup(Labels([*names, "espresso"], ""), 21_001).resolve(unknown, "here")
    assert time.process_time() - start < 5  # Comparing every pair takes minutes.
