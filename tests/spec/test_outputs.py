"""Choosing among a graph's outputs, quantised outputs, and graphs exported in training mode."""

from pathlib import Path

import numpy as np
import pytest
from common import DATA, MEAN, RED, STD, cli, records, save_color, save_model, softmax

pytestmark = pytest.mark.usefixtures("here")
POOLED = "g = GlobalAveragePool(x)  f = Flatten(g)"
LOGITS = (np.array(RED) - MEAN) / STD
EYE = np.eye(3, dtype=np.float32)


def scores(model, *options):
    (record,) = records(save_color("a.png"), "-m", model, "-k", "3", *options)
    return [top["score"] for top in sorted(record["top"], key=lambda top: top["index"])]


def one_output(body, kind="float", opset=20, **weights):
    text = f"(float[N,3,8,8] x) => ({kind}[N,3] y) {{ {body} }}"
    return save_model("m.onnx", text, opset=opset, **{k: np.asarray(v) for k, v in weights.items()})


QUANTIZED = {
    "probabilities": ("p = Softmax(f) y = QuantizeLinear(p, s, z)", 1 / 256, np.uint8(0)),
    "signed probabilities": ("p = Softmax(f) y = QuantizeLinear(p, s, z)", 1 / 256, np.int8(-128)),
    "logits": ("l = MatMul(f, w) q = QuantizeLinear(l, s, z) y = Flatten(q)", 0.02, np.uint8(100)),
    "no scale": ("p = Softmax(f) m = Div(p, s) y = Cast<to = 2>(m)", 1 / 255, np.uint8(0)),
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_eight_bit_outputs_give_scores_from_0_to_1(name):
    body, scale, zero = QUANTIZED[name]
    model = one_output(f"{POOLED} {body}", zero.dtype.name, s=np.float32(scale), z=zero, w=EYE)
    np.testing.assert_allclose(scores(model), softmax(LOGITS), atol=0.005)
    assert records("a.png", "-m", model, "--min-score", "0.99")[0]["unsure"]
    assert scores(model, "--scores", "raw")[0] > 100
    cli("convert", model, "-o", "stored.onnx")
    assert scores("stored.onnx") == scores(model)


def two_heads(first, second, sizes):
    """Each head's best class is its last."""
    outputs = f"float[N,{sizes[0]}] {first}, float[N,{sizes[1]}] {second}"
    body = f"{POOLED} {first} = MatMul(f, v) {second} = MatMul(f, w)"
    v, w = (np.outer([1, 0, 0], np.arange(size)).astype(np.float32) for size in sizes)
    return save_model("m.onnx", f"(float[N,3,8,8] x) => ({outputs}) {{ {body} }}", v=v, w=w)


@pytest.mark.parametrize(
    "names, sizes",
    [
        (("out0", "out1"), (16, 3)),
        (("out0", "out1"), (3, 16)),
        (("logits", "colour"), (5, 3)),
        (("colour", "box_type"), (3, 4)),
        (("colour", "box_type"), (5, 3)),
    ],
)
@pytest.mark.parametrize("beside", [True, False])
def test_the_output_that_fits_the_labels(names, sizes, beside):
    (labels := Path("labels.txt" if beside else "mine.txt")).write_text("first\nsecond\nlast\n")
    options = [] if beside else ["--labels", labels]
    assert (
        records(save_color("a.png"), "-m", two_heads(*names, sizes), *options)[0]["label"] == "last"
    )


def test_without_labels_features_are_told_by_their_activation():
    body = f"{POOLED} a = Relu(f) b = MatMul(a, w)"
    text = f"(float[N,3,8,8] x) => (float[N,3] a, float[N,3] b) {{ {body} }}"
    model = save_model("m.onnx", text, w=EYE[::-1].copy())
    assert records(save_color("a.png"), "-m", model)[0]["index"] == 2


def test_boxes_still_make_a_detector():
    model = two_heads("scores", "pred_boxes", (3, 4))
    assert "an object detector" in cli("classify", save_color("a.png"), "-m", model, code=2).stderr


def test_in_training_mode_a_file_does_not_depend_on_the_others():
    folder = DATA / "faults/training_mode"
    model = ("-m", folder / "model.onnx")
    assert "in training mode (BatchNormalization)" in cli("classify", folder, *model).stderr
    together = records(folder, *model, "--threads", "1")
    assert together == [records(record["path"], *model)[0] for record in together]


STATISTICS = {"one": np.ones(3, np.float32), "zero": np.zeros(3, np.float32)}
STATISTICS |= {"mean": np.float32([1, 0, -1]), "var": np.float32([4, 1, 1])}
NORMALIZED = (LOGITS - [1, 0, -1]) / [2, 1, 1]


@pytest.mark.parametrize(
    "layer, opset, expected",
    [
        (
            "t, m, v = BatchNormalization<training_mode = 1>(x, one, zero, mean, var)",
            15,
            NORMALIZED,
        ),
        ("t, m, v, a, b = BatchNormalization(x, one, zero, mean, var)", 9, NORMALIZED),
        ("on = Constant<value = bool {1}>() t = Dropout(x, half, on)", 13, LOGITS),
        ("t, mask = Dropout(x, half, yes)", 13, LOGITS),
    ],
)
def test_layers_in_training_mode_run_in_inference_mode(layer, opset, expected):
    body = f"{layer} g = GlobalAveragePool(t) y = Flatten(g)"
    model = one_output(body, opset=opset, half=np.float32(0.5), yes=True, **STATISTICS)
    np.testing.assert_allclose(scores(model, "--scores", "raw"), expected, 1e-4)


def test_a_graph_that_uses_its_batch_statistics_is_refused():
    layer = "t, m, v = BatchNormalization<training_mode = 1>(f, one, zero, mean, var)"
    model = one_output(f"{POOLED} {layer} y = Add(t, m)", opset=15, **STATISTICS)
    assert "in training mode" in cli("classify", save_color("a.png"), "-m", model, code=2).stderr


def test_random_numbers_get_a_note():
    model = one_output(f"{POOLED} r = RandomUniformLike(f) y = Mul(f, r)")
    assert "draws random numbers" in cli("classify", save_color("a.png"), "-m", model).stderr
