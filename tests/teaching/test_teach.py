"""`teach`, with a backbone whose features are a picture's colour."""

import json
import os
import shutil
from pathlib import Path

import onnx
import pytest
from category_support import save_examples, tiny_pair
from common import BLUE, GREEN, RED, cli, named_color_model, need_opencl, records, save_color

import infer_cli as ic
from infer_cli.evaluation.metrics import wilson


@pytest.fixture(autouse=True)
def examples(here, cache_folder):
    named_color_model(here)
    return save_examples(here / "in", {"red": 12, "green": 9, "blue": 6})


def teach(*arguments, **settings):
    done = cli("teach", "in", "-m", "m.onnx", "-o", "mine.onnx", "--json", *arguments, **settings)
    return json.loads(done.stdout) if done.stdout else done.stderr


def answers(*arguments):
    paths = [save_color(f"{n}.png", color) for n, color in enumerate((RED, GREEN, BLUE))]
    return [(r["index"], r["label"]) for r in records(*paths, "-m", "mine.onnx", *arguments)]


def test_one_file_holds_the_classifier():
    summary = teach()
    os.remove("m.onnx")
    onnx.checker.check_model("mine.onnx", full_check=True)
    assert answers() == [(2, "red"), (1, "green"), (0, "blue")]
    assert (summary["examples"], summary["top1"], summary["misfiled"]) == (27, 1, [])
    assert summary["top1_interval"] == list(wilson(27, 27))
    assert cli("classify", "0.png", "-m", "mine.onnx").stderr == ""
    assert json.loads(cli("eval", "in", "-m", "mine.onnx", "--json").stdout)["top1"] == 1


def test_it_runs_on_other_devices(gpu):
    teach()
    assert answers("--device", "cuda") == answers()
    need_opencl()
    assert answers("--device", "opencl") == answers()


def test_misfiled_examples_and_weak_classes_are_named_and_correcting_them_embeds_nothing():
    for number in range(3):
        os.rename(f"in/red/{number}.png", f"in/blue/wrong{number}.png")
    summary = teach()
    found = {(m["path"], m["label"], m["looks_like"]) for m in summary["misfiled"]}
    assert found and found <= {(f"in/blue/wrong{n}.png", "blue", "red") for n in range(3)}
    weak = [(c["label"], c["recall"], c["taken_for"]) for c in summary["classes"] if c["weak"]]
    assert (weak, summary["embedded"]) == ([("blue", 6 / 9, "red")], 27)
    text = cli("teach", "in", "-m", "m.onnx", "-o", "mine.onnx").stdout
    assert "in/blue/wrong" in text and "weak class" in text and "95% interval" in text

    for number in range(3):
        os.rename(f"in/blue/wrong{number}.png", f"in/red/back{number}.png")
    save_color("in/green/0.png", GREEN)
    summary = teach()
    assert (summary["embedded"], summary["top1"]) == (1, 1)
    assert teach("--recipe", "torchvision")["embedded"] == 27


def test_a_damaged_cache_changes_nothing(cache_folder):
    teach()
    before, (database,) = Path("mine.onnx").read_bytes(), cache_folder.rglob("*.sqlite")
    database.write_bytes(b"not a database" * 100)
    assert [teach()["embedded"] for _ in range(3)] == [27, 27, 0]
    assert Path("mine.onnx").read_bytes() == before


def test_one_example_of_a_class(examples):
    shutil.rmtree(examples)
    save_examples(examples, {"red": 1, "green": 1, "blue": 1})
    assert teach()["top1"] is None
    assert "unknown" in cli("teach", "in", "-m", "m.onnx", "-o", "mine.onnx").stdout
    assert answers() == [(2, "red"), (1, "green"), (0, "blue")]
    save_examples(examples, {"red": 200, "green": 5})
    summary = teach()
    assert [c["recall"] for c in summary["classes"]] == [None, 1, pytest.approx(1, abs=0.02)]
    assert answers() == [(2, "red"), (1, "green"), (0, "blue")]


def test_bad_examples_are_skipped_and_copies_count_once():
    Path("in/red/text.png").write_text("?")
    Path("in/red/link.png").symlink_to("nowhere")
    shutil.copy("in/red/0.png", "in/red/copy.png")
    save_color("in/loose.png")
    save_color("in/_unsure/a.png")
    done = cli("teach", "in", "-m", "m.onnx", "-o", "mine.onnx", "--json", code=1)
    summary = json.loads(done.stdout)
    assert (summary["examples"], summary["copies"], summary["failed"]) == (27, 1, 2)
    assert "in/red/text.png" in done.stderr and "in/red/link.png" in done.stderr
    assert done.stderr.count("not used: 1 image") == 2
    assert answers() == [(2, "red"), (1, "green"), (0, "blue")]


def test_a_picture_in_two_classes_is_pointed_out():
    shutil.copy("in/red/0.png", "in/blue/same.png")
    assert "the same picture" in cli("teach", "in", "-m", "m.onnx", "-o", "mine.onnx").stderr


@pytest.mark.parametrize(
    "form",
    [
        "path,label\n{rows}",
        "{rows}",
        "\ufeffMy examples\n\nfile,class\n{rows}\n\n",
    ],
)
def test_a_truth_file(examples, form):
    names = {"red": "warm", "green": "cool", "blue": "Cool"}
    paths = sorted(examples.rglob("*.png"), reverse=True)
    rows = "\n".join(f"{path.relative_to(examples)},{names[path.parent.name]}" for path in paths)
    Path("truth.csv").write_text(form.format(rows=rows))
    assert teach("--truth", "truth.csv")["examples"] == 27
    assert answers() == [(1, "warm"), (0, "cool"), (0, "cool")]


def test_corrected_records_are_a_truth_file():
    cli("classify", "in", "-m", "m.onnx", "-o", "out.csv", "-k", "2")
    Path("out.csv").write_text(Path("out.csv").read_text().replace(",blue,", ',"sky, or sea",'))
    assert cli("teach", "in", "-m", "m.onnx", "-o", "mine.onnx", "--truth", "out.csv").stderr == ""
    assert answers() == [(1, "red"), (0, "green"), (2, "sky, or sea")]


def test_names_that_are_nearly_alike_stay_apart_with_a_note():
    for name, grade in {"red": "A", "green": "A-", "blue": "B"}.items():
        os.rename(f"in/{name}", f"in/{grade}")
    assert "nearly the same" in cli("teach", "in", "-m", "m.onnx", "-o", "mine.onnx").stderr
    assert answers() == [(0, "A"), (1, "A-"), (2, "B")]


@pytest.mark.parametrize("arguments", [({"a": []}, "o.onnx"), ("in", None), ("in", "resnet18")])
def test_wrong_arguments_in_python(arguments):
    with pytest.raises(ic.Error, match=r"is a path|does not end in"):
        ic.teach(*arguments)


def test_numbered_classes_keep_their_order():
    for name, number in {"red": 2, "green": 10, "blue": 1}.items():
        os.rename(f"in/{name}", f"in/{number}")
    teach()
    assert answers() == [(1, "2"), (2, "10"), (0, "1")]


def test_examples_that_cannot_be_taught():
    assert "only one class, 'red'" in teach("--include", "red", code=2)
    assert "would overwrite an input" in teach("-o", "m.onnx", code=2)
    os.mkdir("in/pink")
    assert "'pink' is empty" in teach(code=2)
    Path("in/pink/a.png").touch()
    assert "none of its examples can be read" in teach(code=2)
    os.rename("in/pink", "in/Red")
    assert "repeated: 'Red' and 'red'" in teach(code=2)
    assert not os.path.exists("mine.onnx")
    teach("--exclude", "pink", "--include", "green", "--include", "blue")
    os.renames("in", "set/train")
    shutil.copytree("set/train", "set/val")
    os.rename("set", "in")
    assert "such as in/train" in teach(code=2)


def test_an_image_text_backbone_reads_the_names_if_it_can(here):
    tiny_pair(here / "pair")
    assert ic.teach("in", "mine.onnx", "m.onnx")["name_weight"] is None
    summary = ic.teach("in", "mine.onnx", "pair")
    assert summary["name_weight"] >= 0 and summary["top1"] == 1
    os.rename("in/red", "in/红")
    done = cli("teach", "in", "-m", "pair", "-o", "mine.onnx")
    assert "class names are not used" in done.stderr
    assert answers() == [(2, "红"), (1, "green"), (0, "blue")]
