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
INTEGERS |= {"rows": [4, 10, 8], "whole": [4, 2, 5, 8]}
WEIGHTS = {
    **{name: np.float32(RANDOM.normal(size=shape)) for name, shape in SHAPES.items()},
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    **{name: np.array(numbers) for name, numbers in INTEGERS.items()},
    "kernel": np.float32(RANDOM.normal(size=(2, 2, 1, 1))),
    "shifts": np.float32([0.5, -1]),
    "deep_half": np.full((1, 1, 1, 1), 0.5, np.float32),
    "zeros": np.zeros((4, 1, 5, 5), np.float32),
    "barred": np.float32(np.where(np.tri(5, k=-1), 0, -np.inf)),  # Its first row bars every key.
    "exponent": np.array(2),
}
ERF = "d = Div(x, root)  e = Erf(d)  s = Add(e, one)"
CENTRED = "m = ReduceMean(x, {0})  c = Sub(x, m)  q = Pow(c, two)  v = ReduceMean(q, {1})"
ROOT = "t = Add(v, tiny)  r = Sqrt(t)"
KEYS = "k = Transpose<perm=[0,1,3,2]>(x)"
MIX = "p = Softmax(a)  y = MatMul(p, x)"
GUARDED = "p = Softmax{}(a)  n = IsNaN(p)  u = Where(n, {}, p)  y = MatMul(u, x)"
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
    "layer norm without weights": (
        f"{CENTRED.format('last', 'last')}  {ROOT}  y = Div(c, r)".replace("two", "exponent"),
        {"AxisNorm": 1},
    ),
    "TensorFlow's layer norm": (
        """m = ReduceMean(x, last)  c = Sub(x, m)  q = Mul(c, c)  e = ReduceMean(q, last)
        k = ReduceMean(c, last)  l = Mul(k, k)  d = Sub(e, l)  v = Max(d, zero)
        t = Add(v, deep_half)  r = Sqrt(t)  i = Reciprocal(r)  f = Mul(i, g)
        p = Mul(m, f)  o = Sub(b, p)  s = Mul(x, f)  y = Add(s, o)""",
        {"AxisNorm": 1},
    ),
    "layer norm by the mean of squares": (
        f"""q = Mul(x, x)  e = ReduceMean(q, last)  m = ReduceMean(x, last)  l = Mul(m, m)
        d = Sub(e, l)  v = Relu(d)  {ROOT}  c = Sub(x, m)  n = Div(c, r)  y = Add(n, b)""",
        {"AxisNorm": 1},
    ),
    "layer norm by pooling": (
        f"""z = Reshape(x, rows)  m = GlobalAveragePool(z)  c = Sub(z, m)  q = Mul(c, c)
        v = GlobalAveragePool(q)  {ROOT}  n = Div(c, r)  s = Mul(n, g)  y = Reshape(s, whole)""",
        {"Reshape": 2, "AxisNorm": 1},
    ),
    "attention with a factor of four axes": (
        f"{KEYS}  s = MatMul(x, k)  a = Mul(s, deep_half)  {MIX}",
        ATTENTION,
    ),
    **{
        f"attention with the mask {mask}, guarded{axis}": (
            f"{KEYS}  s = MatMul(x, k)  a = Add(s, {mask})  {GUARDED.format(axis, 'zero')}",
            ATTENTION,
        )
        for mask, axis in [("zeros", ""), ("barred", ""), ("barred", "<axis=2>")]
    },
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
    "an epsilon outside the root": (
        f"{CENTRED.format('last', 'last')}  r = Sqrt(v)  t = Add(r, tiny)  y = Div(c, t)",
        "Sqrt",
    ),
    "a variance with a floor": (
        f"{CENTRED.format('last', 'last')}  f = Max(v, half)  t = Add(f, tiny)  r = Sqrt(t)"
        "  y = Div(c, r)",
        "Sqrt",
    ),
    "a root mean square": (
        f"q = Mul(x, x)  v = ReduceMean(q, last)  {ROOT}  n = Div(x, r)  y = Mul(n, g)",
        "Sqrt",
    ),
    "a weighted variance": (
        f"""m = ReduceMean(x, last)  c = Sub(x, m)  h = Mul(c, g)  q = Mul(h, h)
        v = ReduceMean(q, last)  {ROOT}  y = Div(h, r)""",
        "Sqrt",
    ),
    "a guard that gives ones": (
        f"{KEYS}  s = MatMul(x, k)  a = Add(s, barred)  {GUARDED.format('', 'one')}",
        "Softmax",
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
