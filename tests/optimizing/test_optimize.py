"""`optimize`. The reference is the float model in plain onnxruntime, or onnx's own evaluator."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from common import (
    DATA,
    MEAN,
    STD,
    cli,
    encoded,
    named_color_model,
    on_terminal,
    records,
    save_model,
    whole_set,
)
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from PIL import Image

import infer_cli as ic
from infer_cli.optimizing import optimizer
from infer_cli.optimizing.images import Images
from infer_cli.precision import guard, rounding
from infer_cli.precision.batches import Batch
from infer_cli.precision.calibration import Calibration, on_cpu
from infer_cli.precision.layers import layers_of
from infer_cli.precision.margins import Comparison
from infer_cli.precision.network import network_of
from infer_cli.precision.quantizer import Quantizer
from infer_cli.sources.finder import Finder
from infer_cli.spec.options import Choices
from infer_cli.spec.spec import Spec

RECIPE = f'[[step]]\nop="resize"\nsize=[16,16]\n[[step]]\nop="normalize"\nmean={MEAN}\nstd={STD}'
BODY = """
    c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)  r1 = Relu(c1)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r1)
    c2 = Conv<pads=[1,1,1,1], group=2>(p, w2)  s = Add(c2, p)  r2 = Relu(s)
    c3 = Conv<strides=[2,2], auto_pad="SAME_UPPER">(r2, w3)  r3 = Relu(c3)
    g = GlobalAveragePool(r3)  features = Flatten(g)
    wide = MatMul(features, w4)  hidden = Tanh(wide)  logits = Gemm<transB=1>(hidden, w5, b5)
"""


def small_net(path, batch="N", tail="y = Identity(logits)", outputs=None, classes=10):
    """A residual network whose first channels differ in size a thousandfold, as real ones do."""
    random = np.random.default_rng(0)

    def normal(*shape):
        return (random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    sizes = np.geomspace(0.03, 30, 16).astype(np.float32)
    weights = {
        "w1": normal(16, 3, 3, 3) * sizes[:, None, None, None],
        "b1": normal(16) * sizes / 4,
        "w2": normal(16, 8, 3, 3)
        * (sizes[:, None] / sizes.reshape(2, 8).repeat(8, 0))[..., None, None],
        "w3": normal(24, 16, 3, 3) / sizes[:, None, None],
        "w4": normal(24, 24),
        "w5": normal(classes, 24) * 4,
        "b5": normal(classes) / 10,
    }
    outputs = outputs or f"float[{batch},{classes}] y"
    text = f"(float[{batch},3,16,16] x) => ({outputs}) {{ {BODY} {tail} }}"
    labels = json.dumps([f"class {n}" for n in range(classes)])
    return save_model(
        path, text, {"infer_cli.recipe": RECIPE, "infer_cli.labels": labels}, **weights
    )


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(1)
    for number in range(240):
        coarse = random.integers(0, 256, 3) + random.normal(0, 50, (3, 3, 3))
        picture = Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize((16, 16))
        (folder / f"{number:03}.png").write_bytes(encoded(picture))
    return folder


@pytest.fixture(scope="module")
def tensors(photos):
    pixels = np.stack([np.asarray(Image.open(path)) for path in sorted(photos.iterdir())])
    return np.float32((pixels - MEAN) / STD).transpose(0, 3, 1, 2)


def quietly(name, total):
    return lambda: None


def optimized(model, photos, goal=0.998, guarded=True, most=100):
    """The result, whether or not it is faster: so small a model never is."""
    spec = Spec(ic.load(model), Choices())
    images = Images(spec, iter(Finder([photos])), most, 1, quietly, pytest.fail)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("infer_cli.optimizing.check._LEAST_SECONDS", 0)
        outcome = optimizer.Optimizer(spec, 1).run(images, goal, guarded, quietly)
    return outcome._replace(model=onnx.load_from_string(outcome.model))


def plainly(model, x):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, {"x": x})


def int8_network(model, tensors, equalisation=0.5):
    network = network_of(Spec(ic.load(model), Choices()))
    layers = layers_of(network)
    quantizer = Quantizer(
        network, Calibration(network, layers, [Batch(tensors, 64)], 1), equalisation
    )
    quantizer.round_weights(1, lambda: None)
    return network, quantizer, layers


def scores(network, x):
    return on_cpu(network, [network.scores], 1).predict([x])[0]


def test_equalising_changes_nothing_in_float_and_helps_in_int8(tmp_path, tensors):
    exact = plainly(model := small_net(tmp_path / "m.onnx"), tensors)[0]
    errors = []
    for amount in (0, 0.5):
        _, quantizer, layers = int8_network(model, tensors[:64], amount)
        np.testing.assert_allclose(scores(quantizer.network([]), tensors), exact, atol=1e-4)
        errors.append(np.abs(scores(quantizer.network(layers), tensors) - exact).mean())
    assert errors[1] < min(errors[0] / 3, 0.2 * exact.std())


def test_any_choice_of_layers_gives_a_sound_model(tmp_path, tensors):
    exact = plainly(model := small_net(tmp_path / "m.onnx"), tensors)[0]
    _, quantizer, layers = int8_network(model, tensors[:64])
    assert len(layers) == 5
    for mask in range(1, 32):
        chosen = [layer for number, layer in enumerate(layers) if mask >> number & 1]
        error = np.abs(scores(quantizer.network(chosen), tensors) - exact).mean()
        assert 0 < error < 0.2 * exact.std(), mask


def test_a_channel_that_calibration_found_quiet_is_not_clipped(tmp_path):
    """As in a network's last layers, each image wakes a channel of its own."""
    text = """(float[N,3,16,16] x) => (float[N,3] y) {
        c = Conv(x, w)  r = Relu(c)  d = Conv(r, w)  g = GlobalAveragePool(d)  y = Flatten(g) }"""
    model = save_model(tmp_path / "m.onnx", text, w=np.eye(3, dtype=np.float32)[:, :, None, None])
    images = (
        np.ones((3, 1, 3, 16, 16), np.float32)
        + 8 * np.eye(3, dtype=np.float32)[:, None, :, None, None]
    )
    network = network_of(Spec(ic.load(model), Choices()))
    seen = Calibration(network, layers_of(network), [Batch(x, 32) for x in images[:2]], 1)
    (quantizer := Quantizer(network, seen, 0.5)).round_weights(1, lambda: None)
    got = scores(quantizer.network(list(seen.moments)), images[2])
    np.testing.assert_allclose(got.ravel(), [1, 1, 9], atol=0.2)


def test_rounding_with_the_covariance_beats_rounding_to_nearest():
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 500, 8)) @ random.normal(size=(2, 8, 150))
    steps = random.uniform(-60, 60, (2, 5, 150))
    integers = rounding.rounded(steps, x.transpose(0, 2, 1) @ x / 500)
    assert np.array_equal(integers, np.rint(integers))
    ours, nearest = (np.std(x @ (w - steps).transpose(0, 2, 1)) for w in (integers, np.rint(steps)))
    assert ours < nearest / 2
    assert np.array_equal(rounding.rounded(steps, np.zeros((2, 150, 150))), np.rint(steps))


@pytest.mark.parametrize("any_batch", [True, False])
def test_the_guard_replaces_exactly_the_close_rows(tmp_path, tensors, any_batch):
    exact = plainly(model := small_net(tmp_path / "m.onnx"), tensors)[0]
    network, quantizer, layers = int8_network(model, tensors[:64])
    fast = quantizer.network(layers)
    rough = plainly(guard.plain(fast), tensors)[0]
    margins = np.diff(np.sort(rough)[:, -2:])[:, 0]
    for threshold in (0.0, float(np.median(margins)), 1e9):
        joined = guard.guarded(network, fast, threshold, 10, any_batch)
        onnx.checker.check_model(joined, full_check=True)
        expected = np.where((margins < threshold)[:, None], exact, rough)
        np.testing.assert_allclose(plainly(joined, tensors)[0], expected, atol=1e-5)


def test_the_result_is_standard_onnx_that_cannot_saturate(tmp_path, photos, tensors):
    model, summary = optimized(small_net(tmp_path / "m.onnx"), photos)
    onnx.checker.check_model(model, full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""]
    (together,) = plainly(model, tensors)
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


def test_the_threshold_meets_its_goal_on_other_images():
    random = np.random.default_rng(0)
    exact = random.normal(0, 4, (100_000, 10))
    fast = exact + random.normal(0, 0.3, exact.shape)
    wrong, margins = exact.argmax(1) != fast.argmax(1), Comparison(exact, fast).margins
    assert wrong.mean() > 0.03
    for goal, most_again in ((0.998, 0.5), (0.98, 0.25), (0.5, 0)):
        for start in range(0, 1000, 100):
            threshold = Comparison(exact[start:][:100], fast[start:][:100]).threshold(goal)
            assert 1 - (wrong & (margins >= threshold)).mean() >= goal
            assert (margins < threshold).mean() <= most_again + 0.15 * (goal > 0.5)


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
    spec = Spec(ic.load("resnet18"), Choices())
    images = Images(spec, iter(Finder(paths[:80])), 80, 2, quietly, pytest.fail)
    model, summary = optimizer.Optimizer(spec, 2).run(images, 0.998, True, quietly)
    (tmp_path / "fast.onnx").write_bytes(model)
    old, new = (
        [r.index for r in ic.classify(paths[80:330], m)]
        for m in ("resnet18", tmp_path / "fast.onnx")
    )
    assert np.not_equal(old, new).sum() <= 1
    assert summary["int8_layers"] > 15
    assert summary["run_again"] < 0.35
