"""Margins and agreement under a threshold: in NumPy, in a guarded file, and in `optimize`."""

import numpy as np
import onnx
import pytest
from common import cli
from int8_support import in_onnxruntime, optimized, picture_tensors, pictures, small_net

import infer_cli as ic
from infer_cli.precision import guard
from infer_cli.precision.decisions import decision_of
from infer_cli.precision.network import network_of
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

pytestmark = pytest.mark.usefixtures("here")
SPELT_OUT = "e = Exp(logits) a = Constant<value_ints=[1]>() t = ReduceSum(e, a) y = Div(e, t)"
# Each has the number of outputs, the graph's end, and the kind of scores.
KINDS = {
    "one logit": (1, "y = Identity(logits)", "auto"),
    "one probability": (1, "y = Sigmoid(logits)", "auto"),
    "two logits": (2, "y = Identity(logits)", "auto"),
    "two probabilities": (2, "y = Softmax(logits)", "auto"),
    "a softmax spelt out": (2, SPELT_OUT, "auto"),
    "labels as logits": (4, "y = Identity(logits)", "sigmoid"),
    "labels as probabilities": (4, "y = Sigmoid(logits)", "auto"),
}


def network_and_options(kind):
    """Return a model, and options whose threshold lies among the last output's scores."""
    classes, tail, scores = KINDS[kind]
    logits = in_onnxruntime(small_net("l.onnx", classes=classes), picture_tensors())[0]
    own = logits - logits[:, :1] if classes == 2 else logits
    middle = float(np.median(own[:, -1]))
    options = {"scores": scores, "threshold": round(1 / (1 + np.exp(-middle)), 3)}
    above = own - np.log(options["threshold"] / (1 - options["threshold"]))
    margins = abs(above[:, -1])
    if classes > 2:
        margins = np.minimum(abs(above).min(1), np.diff(np.sort(logits))[:, -1])
    return small_net("m.onnx", tail=tail, classes=classes), options, margins


@pytest.mark.parametrize("kind", KINDS)
def test_margins_are_measured_from_the_threshold(kind):
    model, options, expected = network_and_options(kind)
    spec, x = resolve(ModelOptions(model, **options)), picture_tensors()
    margins = decision_of(spec).margins(in_onnxruntime(model, x)[0])
    np.testing.assert_allclose(margins, expected, atol=2e-3)
    network = network_of(spec)
    joined = guard.guarded(network, network, 0.1, KINDS[kind][0], any_batch=True)
    joined.graph.output.append(onnx.helper.make_tensor_value_info("guard/margins", 1, None))
    np.testing.assert_allclose(in_onnxruntime(joined, x)[-1], expected, atol=2e-3)


@pytest.mark.parametrize("kind", ["one logit", "two probabilities", "labels as probabilities"])
def test_optimize_guards_and_checks_the_side_of_the_threshold(kind, here):
    model, options, _ = network_and_options(kind)
    for number, picture in enumerate(pictures()):
        picture.save(f"{number:03}.png")

    def answers(model, **options):
        found = ic.classify(here, model, context=ic.Context("cpu"), **options)
        return [(r.unsure, r.index, {p.index for p in r.top}) for r in found]

    made = optimized(model, here, goal=1, most=240, **options)
    onnx.save(made.model, "fast.onnx")
    assert answers("fast.onnx") == answers(model, **options)
    assert 0 < made.summary["run_again"] < 0.9 and made.summary["differing"] == 0
    warning = "guard was not made for this threshold"
    assert warning not in cli("classify", "000.png", "-m", "fast.onnx").stderr
    assert warning in cli("classify", "000.png", "-m", "fast.onnx", "--threshold", "0.01").stderr


def test_a_label_that_crosses_the_threshold_is_a_disagreement():
    spec = resolve(ModelOptions(small_net("m.onnx", classes=3), scores="sigmoid", threshold=0.5))
    before = np.array([[3, 0.1, -2]] * 4)
    after = np.array([[2, 0.2, -1], [3, -0.1, -2], [3, 4, -2], [3, np.nan, -2]])
    assert decision_of(spec).agree(before, after).tolist() == [True, False, False, False]
