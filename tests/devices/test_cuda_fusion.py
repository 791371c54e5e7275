"""Spelt-out operations on the cuda device: that they are fused, and give onnxruntime's values."""

from collections import Counter

import numpy as np
import pytest
from common import save_model
from cuda_support import CPU, EXACTLY

import infer_cli as ic

pytest.importorskip("torch")

RANDOM = np.random.default_rng(0)
SHAPES = {"w": (8, 8), "b": 8, "g": 8, "gs": (2, 1, 1), "bias": (2, 5, 5), "masks": (2, 1, 5, 5)}
NUMBERS = {"one": 1, "half": 0.5, "two": 2, "three": 3, "six": 6, "zero": 0, "tiny": 1e-5}
NUMBERS |= {"root": 2**0.5, "inverse": 0.7071, "cubic": 0.044715, "slope": 0.7978846}
NUMBERS |= {"quick": 1.702, "ceiling": 100}
INTEGERS = {"last": [-1], "heads": [1], "both": [-2, -1], "end": [2**63 - 1]}
INTEGERS |= {"windows": [-1, 2, 2, 5, 5], "back": [-1, 2, 5, 5]}
WEIGHTS = {
    **{name: np.float32(RANDOM.normal(size=shape)) for name, shape in SHAPES.items()},
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    **{name: np.array(numbers) for name, numbers in INTEGERS.items()},
    "kernel": np.float32(RANDOM.normal(size=(2, 2, 1, 1))),
    "shifts": np.float32([0.5, -1]),
}
ERF = "d = Div(x, root)  e = Erf(d)  s = Add(e, one)"
CENTRED = "m = ReduceMean(x, {0})  c = Sub(x, m)  q = Pow(c, two)  v = ReduceMean(q, {1})"
ROOT = "t = Add(v, tiny)  r = Sqrt(t)"
KEYS = "k = Transpose<perm=[0,1,3,2]>(x)"
MIX = "p = Softmax(a)  y = MatMul(p, x)"
ATTENTION = {"Transpose": 1, "DotProductAttention": 1}


def operators_on_card(folder, body):
    """Compare with the CPU in both precisions, and count the nodes that the card runs."""
    text = f"(float[4,2,5,8] x) => (float[4,2,5,8] y) {{ {body} }}"
    graph = ic.load(save_model(folder / "m.onnx", text, **WEIGHTS))
    x = np.random.default_rng(1).normal(size=(4, 2, 5, 8))
    (expected,) = ic.Model.build(graph, CPU).predict([x])
    for context, tolerance in ((EXACTLY, 1e-4), (ic.Context("cuda"), 3e-2)):
        model = ic.Model.build(graph, context)
        np.testing.assert_allclose(model.predict([x])[0], expected, tolerance, tolerance)
    lowered = model.executable._lowered
    return Counter(node.op_type for node in lowered.nodes if node.output[0] in lowered.varying)


FUSED = {
    "PyTorch's GELU": (f"{ERF}  p = Mul(x, s)  y = Mul(p, half)", {"Gelu": 1}),
    "Keras's GELU": (
        "h = Mul(half, x)  d = Mul(x, inverse)  e = Erf(d)  s = Add(one, e)  y = Mul(h, s)",
        {"Gelu": 1},
    ),
    "GELU by tanh": (
        """c = Pow(x, three)  d = Mul(c, cubic)  e = Add(x, d)  f = Mul(slope, e)  t = Tanh(f)
        s = Add(t, one)  h = Mul(s, half)  y = Mul(x, h)""",
        {"Gelu": 1},
    ),
    "SiLU": ("s = Sigmoid(x)  y = Mul(x, s)", {"Swish": 1}),
    "quick GELU": ("q = Mul(x, quick)  s = Sigmoid(q)  y = Mul(x, s)", {"Swish": 1}),
    "hard swish": (
        "a = Add(x, three)  c = Clip(a, zero, six)  p = Mul(x, c)  y = Div(p, six)",
        {"HardSwish": 1},
    ),
    "Mish": ("s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)", {"Mish": 1}),
    "a layer with GELU": ("p = MatMul(x, w)  a = Add(b, p)  y = Gelu(a)", {"Linear": 1}),
    "a convolution with GELU": ("c = Conv(x, kernel, shifts)  y = Gelu(c)", {"Conv": 1}),
    "and with a residual": ("c = Conv(x, kernel, shifts)  a = Add(c, x)  y = Gelu(a)", {"Conv": 1}),
    "layer norm": (
        f"{CENTRED.format('last', 'last')}  {ROOT}  n = Div(c, r)  s = Mul(n, g)  y = Add(s, b)",
        {"AxisNorm": 1},
    ),
    "layer norm of channels": (
        f"""{CENTRED.format("heads", "heads")}  t = Add(v, half)  r = Sqrt(t)  i = Reciprocal(r)
        n = Mul(c, i)  s = Mul(gs, n)  y = Add(s, gs)""",
        {"AxisNorm": 1},
    ),
    "a scale along another axis": (
        f"{CENTRED.format('last', 'last')}  {ROOT}  n = Div(c, r)  s = Mul(n, gs)  y = Add(s, b)",
        {"AxisNorm": 1},
    ),
    "attention": (f"{KEYS}  s = MatMul(x, k)  a = Div(s, three)  {MIX}", ATTENTION),
    "attention scaled by its shape": (
        f"""{KEYS}  sizes = Shape(x)  size = Slice(sizes, last, end)  f = Cast<to=1>(size)
        r = Sqrt(f)  i = Div(one, r)  h = Sqrt(i)  q = Mul(x, h)  l = Mul(k, h)
        a = MatMul(q, l)  {MIX}""",
        ATTENTION,
    ),
    "attention in windows": (
        f"""{KEYS}  q = Mul(x, half)  s = MatMul(q, k)  t = Add(s, bias)  u = Reshape(t, windows)
        v = Add(u, masks)  a = Reshape(v, back)  {MIX}""",
        ATTENTION,
    ),
    "a softmax over the queries": (
        f"{KEYS}  a = MatMul(x, k)  p = Softmax<axis=2>(a)  y = MatMul(p, x)",
        ATTENTION,
    ),
}
LEFT_ALONE = {
    "nearly GELU": (f"{ERF}  p = Mul(x, s)  y = Mul(p, inverse)", "Erf"),
    "SiLU with a ceiling": ("c = Clip(x, , ceiling)  s = Sigmoid(x)  y = Mul(c, s)", "Sigmoid"),
    "a gate on another value": ("n = Neg(x)  s = Sigmoid(n)  y = Mul(x, s)", "Sigmoid"),
    "a variance over other axes": (
        f"{CENTRED.format('last', 'both')}  {ROOT}  n = Div(c, r)  s = Mul(n, g)  y = Add(s, b)",
        "Sqrt",
    ),
    "a scale for each head": (f"{KEYS}  s = MatMul(x, k)  a = Mul(s, gs)  {MIX}", "Softmax"),
    "a bias that varies": (f"{KEYS}  s = MatMul(x, k)  a = Add(s, s)  {MIX}", "Softmax"),
}


@pytest.mark.parametrize("name", FUSED)
def test_it_becomes_one_node(gpu, tmp_path, name):
    body, expected = FUSED[name]
    assert operators_on_card(tmp_path, body) == expected


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_what_only_looks_like_it_stays(gpu, tmp_path, name):
    body, kept = LEFT_ALONE[name]
    assert kept in operators_on_card(tmp_path, body)
