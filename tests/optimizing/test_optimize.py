"""`optimize`. The reference is the float model in plain onnxruntime, or onnx's own evaluator."""

import json
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from common import (
    DATA,
    cli,
    encoded,
    named_color_model,
    on_terminal,
    records,
    save_model,
    whole_set,
)
from int8_support import (
    RECIPE,
    in_onnxruntime,
    mobile_net,
    no_progress,
    optimized,
    picture_tensors,
    pictures,
    small_net,
)
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import infer_cli as ic
from infer_cli.optimizing import engines, optimizer, verdict
from infer_cli.optimizing.images import Images
from infer_cli.sources.finder import Finder
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, picture in enumerate(pictures()):
        (folder / f"{number:03}.png").write_bytes(encoded(picture))
    return folder


def test_the_result_is_standard_onnx_that_cannot_saturate(tmp_path, photos):
    tensors = picture_tensors()
    model, summary = optimized(small_net(tmp_path / "m.onnx"), photos)
    onnx.checker.check_model(model, full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""]
    (together,) = in_onnxruntime(model, tensors)
    # The evaluator does the same sums in float, so a rare tie rounds the other way.
    (reference,) = ReferenceEvaluator(model).run(None, {"x": tensors[:8]})
    assert np.median(np.abs(together[:8] - reference)) < 1e-4
    # vpmaddubsw adds two products of an unsigned and a signed byte in 16 bits.
    bytes_ = [numpy_helper.to_array(t) for t in model.graph.initializer if t.data_type == t.INT8]
    assert 2 * 255 * max(np.abs(w.astype(int)).max() for w in bytes_) in range(30000, 2**15)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    alone = np.concatenate([session.run(None, {"x": x[None]})[0] for x in tensors])
    np.testing.assert_allclose(alone, together, atol=1e-5)
    assert 0 < summary["run_again"] < 0.5
    assert (summary["calibrated"], summary["tuned"], summary["checked"]) == (25, 30, 45)
    assert summary["agreement_interval"] == pytest.approx((45 / (45 + 1.96**2), 1), abs=1e-4)
    assert not summary["enough_images"]


ENDINGS = {
    "softmax": {"tail": "y = Softmax(logits)"},
    "spelt-out softmax": {
        "tail": "e = Exp(logits) a = Constant<value_ints=[1]>() t = ReduceSum(e, a) y = Div(e, t)"
    },
    "an index": {"tail": "y = ArgMax<axis=1, keepdims=0>(logits)", "outputs": "int64[N] y"},
    "an index, scores and features": {
        "tail": "y = Softmax(logits) best = ArgMax<axis=1>(y)",
        "outputs": "float[N,24] features, int64[N,1] best, float[N,10] y",
    },
    "one logit": {"classes": 1, "tail": "y = Sigmoid(logits)"},
    "a batch of one": {"batch": 1},
    "a batch of seven": {"batch": 7},
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_other_kinds_of_model_keep_their_answers(tmp_path, photos, ending):
    before = small_net(tmp_path / "m.onnx", **ENDINGS[ending])
    onnx.save(optimized(before, photos, goal=1).model, after := tmp_path / "fast.onnx")
    old, new = (list(ic.classify(photos, model)) for model in (before, after))
    assert [(r.index, r.label) for r in new] == [(r.index, r.label) for r in old]
    if ending != "an index":
        changes = np.abs([a.score - b.score for a, b in zip(old, new)])
        assert 1e-4 < changes.max() < 0.2
        assert [r.score > 0.5 for r in new] == [r.score > 0.5 for r in old] or ending != "one logit"


def test_float16_and_an_old_opset_with_weights_as_inputs(tmp_path, photos):
    model = onnx.load(original := small_net(tmp_path / "m.onnx"))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in model.graph.initializer:
        half = numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(numpy_helper.from_array(half, tensor.name))
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 10, half.shape))
    model.opset_import[0].version, model.ir_version = 9, 3
    onnx.save(model, tmp_path / "half.onnx")
    onnx.save(optimized(tmp_path / "half.onnx", photos).model, tmp_path / "fast.onnx")
    assert ic.load(tmp_path / "fast.onnx").inputs[0].dtype == np.float16
    old, new = (
        [r.index for r in ic.classify(photos, m)] for m in (original, tmp_path / "fast.onnx")
    )
    assert np.mean(np.equal(old, new)) > 0.98


@pytest.mark.parametrize(
    "name",
    [
        *("1.10_vit", "1.10_alexnet_lrn", "1.3_batch4_reshape", "2.0_fp16_amp_o2", "2.10_lenet"),
        *("2.10_dynamic_vit", "2.10_mobilenetv3", "2.10_nhwc_input", "2.10_resnet_pad", "2.10_vgg"),
    ],
)
def test_mindir_classifiers(name, photos, tmp_path):
    path = DATA / f"mindir/ms{name}.mindir"
    old = [result.index for result in ic.classify(photos, path)]
    onnx.save(optimized(path, photos, most=40).model, tmp_path / "fast.onnx")
    new = [result.index for result in ic.classify(photos, tmp_path / "fast.onnx")]
    assert np.mean(np.equal(old, new)) > 0.98


@pytest.mark.parametrize(("gain", "layout"), [(1.1, "cpu"), (2, "openvino")])
def test_the_layout_and_the_engines_follow_the_times(tmp_path, photos, monkeypatch, gain, layout):
    pytest.importorskip("infer_cli.devices.openvino.library")
    slow, quick = {engines.ONNXRUNTIME: 3, engines.OPENVINO: 4}, {engines.OPENVINO: 3 / gain}
    races = iter([[slow | {engines.BFLOAT16: 0.003}], [slow, slow | quick], [slow | quick]])
    monkeypatch.setattr(engines, "race", lambda *_: next(races))
    model, summary = optimized(before := mobile_net(tmp_path / "m.onnx"), photos, most=60)
    assert [summary[key] for key in ("layout", "engine", "float_engine")] == [
        layout,
        "openvino",
        "cpu",
    ]
    assert summary["bf16_speedup"] == pytest.approx(1000)
    summary["output"] = "fast.onnx"
    assert "OpenVINO for the new model, onnxruntime in fp32" in verdict.to_text(summary)
    notes = " ".join(verdict.notes(summary))
    assert "bfloat16" in notes
    assert ("laid out for OpenVINO" in notes) == (layout == "openvino")
    onnx.checker.check_model(model, full_check=True)
    bytes_ = [numpy_helper.to_array(t) for t in model.graph.initializer if t.data_type == t.INT8]
    assert max(np.abs(weights).max() for weights in bytes_) == 64
    old, new = (in_onnxruntime(m, picture_tensors())[0].argmax(1) for m in (before, model))
    assert np.mean(old == new) > 0.98
    assert summary["agreement"] == 1


def test_without_openvino_everything_runs_in_onnxruntime(tmp_path, photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "infer_cli.devices.openvino.device", None)
    summary = optimized(mobile_net(tmp_path / "m.onnx"), photos, most=12).summary
    assert [summary[key] for key in ("layout", "engine", "float_engine")] == ["cpu"] * 3
    assert summary["bf16_speedup"] is None


def test_a_model_that_is_no_faster_is_not_written(here, photos):
    named_color_model(here)
    (here / "fast.onnx").write_text("what was there")
    done = cli("optimize", "m.onnx", photos, "-o", "fast.onnx", "--max-images", "20", code=3)
    assert "no faster" in done.stderr
    assert "too few images to tell" in done.stdout
    assert (here / "fast.onnx").read_text() == "what was there"


def test_a_missed_goal_is_not_written(here, photos):
    """Two classes that differ by far less than int8 can resolve."""
    weights = np.float32([[1, 1.0001], [1, 0.9999], [1, 1]])
    text = """(float[N,3,16,16] x) => (float[N,2] y) {
        g = GlobalAveragePool(x)  f = Flatten(g)  y = MatMul(f, w) }"""
    save_model("m.onnx", text, {"infer_cli.recipe": RECIPE}, w=weights)
    options = ["-o", "fast.onnx", "--no-guard", "--agreement", "0.9", "--json"]
    done = cli("optimize", "m.onnx", photos, *options, code=3)
    summary = json.loads(done.stdout)
    assert summary["agreement"] == 1 - summary["differing"] / summary["checked"] < 0.9
    assert "agreement" in summary["missed"]
    assert "goal was missed" in done.stderr
    assert not (here / "fast.onnx").exists()


def test_nan_agrees_with_nothing(tmp_path, photos):
    model = small_net(tmp_path / "m.onnx", tail="z = Sub(logits, logits) y = Div(z, z)")
    assert optimized(model, photos, guarded=False, most=12).summary["agreement"] == 0


def test_what_cannot_be_optimized_is_refused(here, photos):
    small_net("m.onnx")
    for number in range(5):
        shutil.copy(photos / f"00{number % 2}.png", f"{number}.png")
    assert "only 2 different" in cli("optimize", "m.onnx", ".", "-o", "f.onnx", code=2).stderr
    assert "overwrite" in cli("optimize", "m.onnx", photos, "-o", "m.onnx", code=2).stderr
    assert "cannot write" in cli("optimize", "m.onnx", photos, "-o", "no/f.onnx", code=2).stderr
    onnx.save(optimized("m.onnx", photos, most=9).model, "fast.onnx")
    assert "already" in cli("optimize", "fast.onnx", photos, "-o", "f.onnx", code=2).stderr
    text = "(float[N,3,8,8] x) => (float[N,3] y) { g = GlobalAveragePool(x) y = Flatten(g) }"
    save_model("bare.onnx", text)
    assert (
        "nothing to quantise" in cli("optimize", "bare.onnx", photos, "-o", "f.onnx", code=2).stderr
    )


def test_bad_files_are_reported_and_progress_is_shown(here, photos):
    small_net("m.onnx")
    (here / "bad.jpg").write_text("no picture")
    few = sorted(map(str, photos.iterdir()))[:12]
    drawn = on_terminal("optimize", "m.onnx", "bad.jpg", *few, "-o", "fast.onnx")
    assert all(word in drawn for word in ("error: bad.jpg", "calibrating", "checking"))


def test_other_commands_take_the_result(here, photos):
    onnx.save(optimized(small_net("m.onnx"), photos).model, "fast.onnx")
    cli("classify", photos, "-m", "m.onnx", "-o", "before.jsonl")
    cli("convert", "fast.onnx", "-o", "again.onnx")
    for model in ("fast.onnx", "again.onnx"):
        found = json.loads(cli("inspect", model, "--json").stdout)
        assert (found["optimized"]["checked"], found["classifier"]["scores"]) == (45, "softmax")
    done = cli("eval", photos, "-m", "again.onnx", "--baseline", "before.jsonl", "--json")
    assert json.loads(done.stdout)["baseline"]["changed"] == 0
    assert "guarded" in cli("inspect", "fast.onnx").stdout
    assert not cli("classify", photos / "000.png", "-m", "fast.onnx").stderr


def test_a_stored_model_still_opens():
    (record,) = records(DATA / "stored_v1/optimized.png", "-m", DATA / "stored_v1/optimized.onnx")
    expected = json.loads((DATA / "stored_v1/optimized.json").read_text())
    assert (record["label"], record["score"]) == (
        expected["label"],
        pytest.approx(expected["score"], abs=0.02),
    )
    assert "guarded" in cli("inspect", DATA / "stored_v1/optimized.onnx").stdout


def test_resnet18_keeps_its_answers_on_photographs_that_it_did_not_see(tmp_path):
    paths = sorted(whole_set("imagenet/images").iterdir())
    spec = resolve(ModelOptions("resnet18"))
    images = Images(spec, Finder([*map(str, paths[:80])]).start(), 80, 2, no_progress, pytest.fail)
    model, summary = optimizer.Optimizer(spec, 2).run(images, 0.998, True, no_progress)
    (tmp_path / "fast.onnx").write_bytes(model)
    old = [r.index for r in ic.classify(paths[80:330], "resnet18", context=ic.Context("cpu"))]
    context = ic.Context(summary["engine"], precision="fp32")  # This leaves its own guard to it.
    new = [r.index for r in ic.classify(paths[80:330], tmp_path / "fast.onnx", context=context)]
    assert np.not_equal(old, new).sum() <= 1
    assert summary["int8_layers"] > 15
    assert summary["run_again"] < 0.35
