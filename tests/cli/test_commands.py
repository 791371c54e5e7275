"""The commands' arguments, errors and outputs."""

import json
import os
import tomllib

import numpy as np
import onnx
import onnxruntime
import pytest
from common import (
    BLUE,
    GREEN,
    PHOTOS,
    RED,
    cat,
    cli,
    color_model,
    named_color_model,
    records,
    save_color,
    save_model,
)
from PIL import Image

from infer_cli.cli import main
from infer_cli.spec import export
from infer_cli.spec.options import ModelOptions


@pytest.fixture(autouse=True)
def _model(tmp_path, color_default):
    named_color_model(tmp_path, labels=["red", "green, mostly", "blue"])


@pytest.mark.parametrize(
    "options", [[], ["--threads", "1"], ["--threads", "5", "--batch-size", "7"]]
)
def test_order_is_kept(options):
    names = sorted(f"d{n % 3}{'./-0'[n % 4]}{n}.png" for n in range(300))
    for number, name in enumerate(names):
        save_color(name, (RED, GREEN, BLUE)[number % 3], (900, 900) if number % 50 == 0 else (8, 8))
    got = [(r["path"], r["index"]) for r in records(".", *options)]
    assert got == [(f"./{name}", number % 3) for number, name in enumerate(names)]


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        (["classify"], "Missing argument"),
        (["classify", "nowhere"], "there is no nowhere"),
        (["classify", "empty"], "no images found"),
        (["classify", "a.png", "-k", "0"], "--top-k"),
        (["classify", "a.png", "-o", "out.xlsx"], "cannot tell the format"),
        (["classify", "a.png", "-o", "no/out.csv"], "cannot write no/out.csv"),
        (["classify", "a.png", "-o", "/dev/full", "--format", "text"], "No space left"),
        (["classify", "a.png", "-o", "a.png", "--format", "csv"], "would overwrite"),
        (["classify", "a.png", "-m", "nothing.onnx"], "no model named"),
        (["classify", "a.png", "--labels", "nothing"], "cannot read the label file"),
        (["classify", "a.png", "--recipe", "torchvisoin"], "did you mean 'torchvision'"),
        (["classify", "a.png", "--background", "mauvish"], "not a colour"),
        (["classify", "a.png", "--max-pixels", "many"], "not an amount"),
        (["classify", "a.png", "-o", "new/", "--format", "csv"], "names a folder"),
        (["classify", "a.png", "--sort-mode", "link"], "needs --sort-into"),
        (["classify", "a.png", "--device", "gpu"], "use cuda"),
        (["preprocess", "empty", "-o", "b.png"], "is a folder"),
        (["preprocess", "a.png", "-o", "a.png"], "would overwrite"),
        (["preprocess", "a.png", "-o", "a.jpg"], "end it in .npy or .png"),
        (["run", "../m.onnx", "a.png", "-o", "out.npz"], "not an .npz"),
        (["convert", "../m.onnx", "-o", "../m.onnx"], "would overwrite"),
    ],
)
def test_a_run_that_cannot_start_exits_2(arguments, complaint, here):
    before = save_color("a.png").read_bytes()
    (here / "empty").mkdir()
    done = cli(*arguments, code=2)
    assert complaint in done.stderr
    assert (done.stdout, (here / "a.png").read_bytes()) == ("", before)


def test_a_dash_is_never_written_as_a_file(here):
    model = os.environ["INFER_CLI_MODEL"]
    assert records(PHOTOS, "-o", "-") == records(PHOTOS)
    for command in (
        ["classify", PHOTOS, "--report"],
        ["eval", PHOTOS, "-o"],
        ["convert", model, "-o"],
        ["optimize", model, PHOTOS, "-o"],
    ):
        assert "not stdin or stdout" in cli(*command, "-", code=2).stderr
    assert os.listdir() == []
    cli("convert", model, "-o", "./-")
    assert os.listdir() == ["-"]


def test_the_limits_are_adjustable():
    save_color("a.png", size=(100, 100))
    for option, low, high in (("--max-pixels", "9999", "10k"), ("--max-bytes", "20", "1MiB")):
        assert records("a.png", option, low, code=1)[0]["error_kind"] == "too_large"
        assert records("a.png", option, high)[0]["index"] == 0


def test_a_model_or_tensors_replace_no_other_kind_of_file(here):
    model, image = os.environ["INFER_CLI_MODEL"], (PHOTOS / "cat.jpg").read_bytes()
    np.savez("in.npz", x=np.zeros((1, 3, 8, 8), np.float32))
    for command, names in (
        (["convert", model], ["a.jpg", "no-ending", "b.mindir"]),
        (["run", model, "in.npz"], ["no-ending", "b.onnx", "b.npy"]),
        (["optimize", model, PHOTOS], ["b.MINDIR"]),
    ):
        for name in names:
            (here / name).write_bytes(before := b"a model" if name[0] == "b" else image)
            assert "hint" in cli(*command, "-o", name, code=2).stderr
            assert (here / name).read_bytes() == before


@pytest.mark.parametrize(
    "name, format",
    [("m.txt", "text"), ("m.txt", "mindspore"), ("labels.csv", "csv"), ("labels.json", "jsonl")],
)
def test_results_beside_the_model_are_not_its_labels(here, name, format):
    command = ["classify", PHOTOS, "-m", color_model("m.onnx"), "-o", name, "--format", format]
    (here / name).touch()
    cli(*command)
    first = (here / name).read_text()
    cli(*command)
    assert (here / name).read_text() == first


def test_preprocess_writes_what_classify_feeds():
    photo, recipe = PHOTOS / "cat.jpg", ["--recipe", "keras-caffe"]
    cli("preprocess", photo, "-o", "x.npy", *recipe)
    cli("run", "../m.onnx", "x.npy", "-o", "y.npz")
    (record,) = records(photo, "--scores", "raw", *recipe)
    assert record["score"] == pytest.approx(np.load("y.npz")["output_0"].max(), 1e-5)
    cli("preprocess", photo, "-o", "x.png", *recipe)
    np.testing.assert_array_equal(Image.open("x.png"), cat().resize((8, 8), Image.NEAREST))


def test_inspect(here):
    found = json.loads(cli("inspect", "../m.onnx", "--json").stdout)
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": [None, 3, 8, 8]}]
    assert found["operators"] == {"GlobalAveragePool": 1, "Flatten": 1, "Gemm": 1, "Identity": 1}
    assert found["labels"]["names"] == ["red", "green, mostly", "blue"]
    assert found["recipe"]["origin"] == "the model's metadata"
    text = cli("inspect", "../m.onnx").stdout
    assert tomllib.loads(text.partition("\n\n")[2])["step"] == found["recipe"]["steps"]


def test_a_graph_that_is_no_classifier_can_be_inspected_converted_and_run():
    save_model(
        "add.onnx", "(float[2] a, int64[2] b) => (float[2] y) { c = Cast<to=1>(b)  y = Add(a, c) }"
    )
    assert (
        "not an image classifier"
        in json.loads(cli("inspect", "add.onnx", "--json").stdout)["problems"][0]
    )
    cli("convert", "add.onnx", "-o", "copy.onnx")
    np.savez("in.npz", b=[10, 20], input_0=[1.5, 2.5])
    cli("run", "copy.onnx", "in.npz", "-o", "out.npz")
    assert np.load("out.npz")["output_0"].tolist() == [11.5, 22.5]


def test_large_weights_go_to_external_data(here, monkeypatch):
    monkeypatch.setattr(export, "LARGEST_SINGLE_FILE", 1000)
    export.export(ModelOptions(color_model("wide/m.onnx", classes=500)), here / "out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert (here / "out.onnx.data").stat().st_size >= 4 * 4 * 500
    (scores,) = onnxruntime.InferenceSession("out.onnx").run(
        None, {"x": np.ones((1, 3, 8, 8), "f4")}
    )
    assert scores[0, :4].tolist() == [1, 1, 1, -100]


def test_the_list_of_commands_has_the_first_line_of_each_ones_help():
    listed = {name: command.help for name, command in main.cli.commands.items()}
    assert listed == {name: main.load_command(name).help.splitlines()[0] for name in listed}
    assert "classify" in cli("clasify", code=2).stderr.splitlines()[-1]
