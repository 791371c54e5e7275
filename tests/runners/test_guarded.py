"""Long jobs run in low precision, and keep the classes that fp32 gives."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from common import MEAN, STD, cat, cli, encoded, parse_jsonl, records, save_model, whole_set
from PIL import Image

import infer_cli as ic
from infer_cli.devices import registry
from infer_cli.runners import batching
from infer_cli.runners.guarded import trials
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.quick import quick_form
from infer_cli.spec.resolve import resolve

pytest.importorskip("infer_cli.devices.openvino.library", exc_type=ImportError)
pytestmark = pytest.mark.usefixtures("here", "cache_folder")
HAS_BF16 = "bf16" in registry.open_device(ic.DeviceInfo("openvino")).description.precisions
needs_bf16 = pytest.mark.skipif(not HAS_BF16, reason="this processor has no bfloat16")
COUNT = 96
NORMALIZE = f'{{op = "normalize", mean = {MEAN}, std = {STD}}}'
RECIPE = f'step = [{{op = "resize", size = [32, 32], filter = "pillow-bicubic"}}, {NORMALIZE}]'
BODY = """c = Conv<pads = [1, 1, 1, 1]>(x, k) r = Relu(c)
    d = Conv<strides = [2, 2]>(r, l) s = Relu(d)
    g = GlobalAveragePool(s) f = FLATTEN logits = Gemm(f, w, b) y = THEN(logits)"""


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """The model is tiny, so pretend that it is slow, and that lower precision makes it quicker."""
    run = trials.Trials._run
    seconds = {"fp32": 1.0, "bf16": 0.3, "int8": 0.01}
    monkeypatch.setattr(batching, "seconds_per_image", lambda spec: 1.0)
    monkeypatch.setattr(batching, "is_small", lambda spec: False)
    monkeypatch.setattr("infer_cli.runners.routes._SECONDS_OF_A_HEAVY_MODEL", 2.0)
    monkeypatch.setattr(trials, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(trials.Trials, "_run", lambda t, e, x: (run(t, e, x)[0], seconds[e.name]))


def network(then="Identity", flatten="Flatten(g)", recipe=RECIPE):
    """A small convolutional network, whose ten classes come up about equally for `pictures`."""
    random = np.random.default_rng(1)
    shapes = {"k": (32, 3, 3, 3), "l": (32, 32, 3, 3), "w": (32, 10), "b": (10,)}
    weights = {k: random.normal(0, 0.2, shape).astype(np.float32) for k, shape in shapes.items()}
    body = BODY.replace("THEN", then).replace("FLATTEN", flatten)
    metadata = {"infer_cli.recipe": recipe}
    text = f"(float[N,3,32,32] x) => (float[N,10] y) {{ {body} }}"
    return save_model("m.onnx", text, metadata, one_row=np.array([1, -1]), **weights)


def pictures(folder="in", count=COUNT, brightest=255):
    random, photo = np.random.default_rng(2), np.asarray(cat((60, 50))) / 255
    os.makedirs(folder, exist_ok=True)
    for number in range(count):
        low, high = random.uniform(0, brightest, (2, 3))
        pixels = (low + (high - low) * photo).astype(np.uint8)
        Path(f"{folder}/{number:03}.png").write_bytes(encoded(pixels))
    return folder


def run(*options, folder="in", code=0):
    done = cli("classify", folder, "-m", "m.onnx", "--format", "jsonl", *options, code=code)
    return parse_jsonl(done.stdout), done.stderr


def column(rows, key):
    return [row.get(key) for row in rows]


def exact(*options, **more):
    return run("--device", "cpu", *options, **more)[0]


def moved(rows, reference):
    """Say for each image whether its score is not fp32's."""
    return ~np.isclose(column(rows, "score"), column(reference, "score"), 2e-5, 0)


@pytest.mark.parametrize("then", ["Identity", "Softmax", "LogSoftmax", "Sigmoid"])
def test_by_default_the_classes_are_those_of_fp32(then):
    network(then), pictures()
    Path("in/007.png").write_text("no picture")
    rows, notes = run(code=1)
    assert column(rows, "index") == column(exact(code=1), "index")
    assert run(code=1) == (rows, notes)


@needs_bf16
def test_only_the_close_calls_run_again():
    network(), pictures()
    (rows, notes), reference = run("-k", "2"), exact("-k", "2")
    assert notes == "note: running on openvino in bf16; close calls run again in fp32\n"
    gaps = np.array([np.log(row["top"][0]["score"] / row["top"][1]["score"]) for row in reference])
    doubtful = np.array(column(reference, "score")) < 0.99
    assert not moved(rows, reference)[gaps.argmin()]
    assert moved(rows, reference)[doubtful].mean() > 0.6


@pytest.mark.parametrize("options", [[], ["--fast"]])
def test_scores_close_to_the_minimum_run_again(options):
    network(), pictures()
    scores = sorted(column(exact(), "score"))
    for limit in (scores[20] * (1 + 3e-5), scores[40] * (1 - 3e-5)):
        limited = ("--min-score", str(limit))
        assert column(run(*limited, *options)[0], "unsure") == column(exact(*limited), "unsure")


@pytest.mark.parametrize("options", [["--precision", "fp32"], ["--device", "cpu"]])
def test_asking_for_fp32_keeps_the_scores(options):
    network(), pictures()
    names = sorted(map(str, Path("in").iterdir()))
    short = [
        row for n in range(0, COUNT, 24) for row in records(*names[n : n + 24], "-m", "m.onnx")
    ]
    rows, notes = run(*options)
    assert (moved(rows, short).any(), notes) == (False, "")


def test_exact_keeps_the_scores():
    network(), pictures()
    rows, notes = run("--exact")
    assert (moved(rows, exact("--exact")).any(), notes) == (False, "")


def test_a_short_job_and_eval_stay_in_fp32():
    network(), pictures("few", 31), pictures("data/0")
    assert run(folder="few") == (exact(folder="few"), "")
    cli("eval", "data", "-m", "m.onnx", "-o", "eval.jsonl")
    found = parse_jsonl(Path("eval.jsonl").read_text())
    assert column(found, "top") == column(exact(folder="data"), "top")


@needs_bf16
def test_a_batch_of_one_that_is_baked_in_is_noticed():
    network(flatten="Reshape(g, one_row)"), pictures()
    assert column(run("--batch-size", "4")[0], "index") == column(exact(), "index")


def test_without_openvino_the_job_runs_on_onnxruntime(monkeypatch):
    network(), pictures()
    monkeypatch.setitem(registry.BUILT_IN, "openvino", "infer_cli.missing:Device")
    for options in ([], ["--fast"]):
        rows, notes = run(*options)
        assert column(rows, "index") == column(exact(), "index")
        assert ("running on cpu in int8" in notes, "openvino" in notes) == (bool(options), False)


def test_fast_quantises_once_and_keeps_the_classes():
    network(), pictures()
    (rows, notes), reference = run("--fast"), exact()
    assert "quantising" in notes and "in int8; close calls run again" in notes
    assert column(rows, "index") == column(reference, "index")
    assert moved(rows, reference).any()
    again, notes = run("--fast")
    assert (again, "quantising" in notes) == (rows, False)
    results = ic.classify("in", "m.onnx", fast=True)
    assert [result.score for result in results] == pytest.approx(column(rows, "score"), 1e-5)


def test_fast_with_too_few_images_or_with_fp32():
    network(), pictures(count=5)
    rows, notes = run("--fast")
    assert "it takes 32 images" in notes
    assert column(rows, "index") == column(exact(), "index")
    assert "contradict" in run("--fast", "--precision", "fp32", code=2)[1]


def test_fast_falls_back_when_the_images_change():
    """int8 is calibrated on dark pictures, and so clips bright ones."""
    network(recipe=RECIPE.replace(NORMALIZE, '{op = "rescale", rescale = 0.05}'))
    assert "in int8" in run("--fast", folder=pictures("dark", brightest=25))[1]
    rows, notes = run("--fast", "--threads", "1", folder=pictures())
    assert "int8 drifts from fp32" in notes
    assert np.mean(np.equal(column(rows, "index"), column(exact(), "index"))) > 0.97
    notes = run("--fast")[1]
    assert "quantising" in notes and "drifts" not in notes


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("then", ["Identity", "Softmax"])
def test_a_model_that_optimize_made(guarded, then, monkeypatch):
    """A guarded one keeps the float model's classes, and a plain one its own on onnxruntime."""
    monkeypatch.setattr("infer_cli.optimizing.optimizer.LEAST_SPEEDUP", 0)
    monkeypatch.setattr("infer_cli.optimizing.check._LEAST_SECONDS", 0)
    network(then), pictures()
    before, options = exact(), ["--agreement", "0.9"] if guarded else ["--no-guard"]
    cli("optimize", "m.onnx", "in", "-o", "int8.onnx", *options)
    os.replace("int8.onnx", "m.onnx")
    rows, notes = run("--device", "openvino")
    assert "running on openvino in int8" in notes
    assert column(rows, "index") == column(before if guarded else exact(), "index")
    assert not moved(run("--precision", "fp32")[0], exact()).any()


@pytest.mark.parametrize("options", [[], ["--fast"]])
def test_a_resumed_job_keeps_its_first_choice(options, cache_folder):
    network(), pictures()
    command = ("classify", "in", "-m", "m.onnx", "-o", "out.jsonl", "--resume")
    cli(*command, *options)
    whole, state = Path("out.jsonl").read_text(), Path("out.jsonl.state")
    lines = state.read_text().splitlines(keepends=True)
    assert json.loads(lines[0])["settings"]["stages"]["quick"]
    state.write_text("".join(lines[:-6]))
    cli(*command)
    assert Path("out.jsonl").read_text() == whole
    state.write_text("".join(lines[:-6]))
    shutil.rmtree(cache_folder)
    cli(*command)
    assert column(parse_jsonl(Path("out.jsonl").read_text()), "index") == column(exact(), "index")


def test_a_job_that_began_short_stays_in_fp32():
    network(), pictures(count=3)
    command = ("classify", "in", "-m", "m.onnx", "-o", "out.jsonl", "--resume")
    cli(*command)
    pictures()
    assert cli(*command).stderr == ""
    assert parse_jsonl(Path("out.jsonl").read_text()) == exact()


@needs_bf16
def test_eval_passes_a_baselines_rounding_but_no_other_change(monkeypatch):
    """Two classes are so alike that bfloat16 cannot tell them apart, and the guard is off."""
    text = "(float[N,3,32,32] x) => (float[N,2] y) { g = Conv(x, k) y = Flatten(g) }"
    kernel = np.ones((2, 3, 32, 32), np.float32) / 4096
    kernel[1] *= 1 + 1e-4
    save_model("m.onnx", text, {"infer_cli.recipe": RECIPE}, k=kernel)
    os.mkdir("in")
    for number in range(40):
        Image.new("RGB", (32, 32), "white" if number == 7 else "black").save(f"in/{number:02}.png")
    with monkeypatch.context() as patch:
        unguarded = "infer_cli.precision.close_calls.Margins.are_close"
        patch.setattr(unguarded, lambda margins, spec, rows, limit: np.zeros(len(rows), bool))
        rows = run()[0]
    assert (rows[7]["index"], exact()[7]["index"]) == (0, 1)

    def evaluate(code):
        Path("baseline.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return cli("eval", "in", "-m", "m.onnx", "--baseline", "baseline.jsonl", code=code)

    assert "not counted as changed: 1 close call" in evaluate(0).stderr
    rows[7]["score"] = 0.9
    assert "1 of 40 changed" in evaluate(3).stdout


@pytest.mark.parametrize(
    "recipe",
    ["torchvision", "mindspore", "keras-caffe", "tagger", "pad-black,bgr,-1..1", "paddleocr"],
)
@pytest.mark.parametrize("shape", ["N,3,20,24", "1,20,24,3"])
def test_normalising_inside_the_graph_gives_the_same_tensor(recipe, shape):
    text = f"(float[{shape}] x) => (float[N,1440] y) {{ y = Flatten(x) }}"
    spec, picture = resolve(ModelOptions(save_model("m.onnx", text), recipe=recipe)), encoded(cat())
    form = quick_form(spec, simd=False)
    assert (form.normalization is None) == (recipe == "paddleocr")
    with ic.Model.build(form.graph_from(spec.graph, 1), ic.Context("cpu")) as model:
        (got,) = model.predict([form.usual.sample(picture)[None]])
    np.testing.assert_allclose(got[0], spec.preprocessor.sample(picture).ravel(), 1e-5, 1e-4)


def test_the_first_calls_of_several_threads_do_not_deadlock():
    script = """if True:
        import sys, threading
        from infer_cli.devices.openvino.library import openvino
        sys.setswitchinterval(1e-6)
        barrier = threading.Barrier(8)
        for _ in range(8):
            threading.Thread(target=lambda: (barrier.wait(), openvino.Type.u8.to_dtype())).start()
    """
    assert subprocess.run([sys.executable, "-c", script], timeout=30).returncode == 0


def test_resnet18_on_real_photographs():
    photos = sorted((whole_set("imagenet") / "images").iterdir())[::6]
    quick = records(*photos, "-m", "resnet18", process=True, env={"INFER_CLI_THREADS": "2"})
    reference = records(*photos, "-m", "resnet18", "--device", "cpu")
    assert moved(quick, reference).mean() > 0.5
    assert np.not_equal(column(quick, "index"), column(reference, "index")).sum() <= 1


@pytest.mark.parametrize("options", [[], ["--fast"]])
def test_labels_close_to_a_threshold_run_again(options):
    network("Sigmoid"), pictures()
    lesser = sorted(row["top"][2]["score"] for row in exact("-k", "3"))
    for limit in (lesser[30] * (1 + 3e-5), lesser[60] * (1 - 3e-5)):
        found = run("--threshold", str(limit), *options)[0], exact("--threshold", str(limit))
        got, expected = ([{p["index"] for p in row["top"]} for row in rows] for rows in found)
        assert got == expected
