"""Dropping the tokens that a classifier never reads, against onnxruntime on the whole graph."""

import numpy as np
import onnx
import onnxruntime
import pytest
from common import save_model

from infer_cli.formats.token_pruning import keep_first_token

RANDOM = np.random.default_rng(0)
SHAPES = {"w": (4, 4), "b": 4, "places": (1, 5, 4), "rows": (5, 4), "mix": (5, 5)}
WEIGHTS = {name: np.float32(RANDOM.normal(size=shape)) for name, shape in SHAPES.items()}
OTHERS = {
    "first": np.array(0),
    "second": np.array(1),
    "last": np.array([-1]),
    "tokens": np.array([1]),
    "step": np.float32(0.1),
    "zero": np.uint8(128),
}
TAKE = "y = Gather<axis=1>(t, first)"


def pruned_operators(folder, body):
    """Check the outputs, and return the operators that see only one of the five tokens."""
    text = f"(float[2,5,4] x) => (float[2,4] y) {{ {body} }}"
    whole = onnx.load(save_model(folder / "m.onnx", text, opset=20, **WEIGHTS, **OTHERS))
    pruned = onnx.ModelProto.FromString(whole.SerializeToString())
    keep_first_token(pruned)
    x = {"x": np.float32(RANDOM.normal(size=(2, 5, 4)))}
    sessions = (onnxruntime.InferenceSession(m.SerializeToString()) for m in (pruned, whole))
    np.testing.assert_allclose(*(session.run(None, x) for session in sessions), atol=1e-5)
    values = onnx.shape_inference.infer_shapes(pruned, data_prop=True).graph.value_info
    sizes = {v.name: [size.dim_value for size in v.type.tensor_type.shape.dim] for v in values}
    short = (n for n in pruned.graph.node if sizes.get(n.output[0], [])[:2] == [2, 1])
    return [node.op_type for node in short if node.op_type != "Slice"]


def test_the_end_of_a_block_runs_on_one_token(tmp_path):
    body = f"""mixed = MatMul(mix, x)  p = MatMul(mixed, w)  r = Add(p, x)
        n = LayerNormalization(r, b, b)  h = MatMul(n, w)  g = Gelu(h)  s = Add(r, g)
        t = Add(s, places)  {TAKE}"""
    expected = ["MatMul", "Add", "LayerNormalization", "MatMul", "Gelu", "Add", "Add"]
    assert pruned_operators(tmp_path, body) == expected


def test_spelt_out_norms_and_quantisers_are_passed(tmp_path):
    body = f"""p = MatMul(x, w)  m = ReduceMean(p, last)  c = Sub(p, m)  s = Mul(c, c)
        q = QuantizeLinear(s, step, zero)  t = DequantizeLinear(q, step, zero)  {TAKE}"""
    assert len(pruned_operators(tmp_path, body)) == 6


@pytest.mark.parametrize(
    "rest",
    [
        "y = Gather<axis=1>(p, second)",
        f"t = Softmax<axis=1>(p)  {TAKE}",
        f"t = LayerNormalization<axis=1>(p, rows, rows)  {TAKE}",
        f"t = Add(p, rows)  {TAKE}",
        "a = Gather<axis=1>(p, first)  m = ReduceMean<keepdims=0>(p, tokens)  y = Add(a, m)",
    ],
    ids=["another token", "softmax", "norm", "a row for each token", "a second reader"],
)
def test_nothing_is_pruned_that_other_tokens_matter_to(tmp_path, rest):
    assert pruned_operators(tmp_path, f"p = MatMul(x, w)  {rest}") == []
