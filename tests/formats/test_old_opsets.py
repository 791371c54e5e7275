"""An upgraded model gives what onnxruntime gives for the old one."""

import numpy as np
import onnx
import pytest
from common import ROOT, save_model

import infer_cli as ic
from infer_cli.devices.lowering import LoweredGraph
from infer_cli.devices.runtime import onnxruntime
from infer_cli.formats.old_opsets import upgraded
from infer_cli.precision.simplifying import simplified

X = np.random.default_rng(0).standard_normal((1, 2, 7, 9), np.float32)
WEIGHTS = {
    "up": np.float32([1, 1, 2.5, 3]),
    "down": np.float32([1, 1, 0.7, 0.4]),
    "both": np.float32([1, 1, 0.7, 2.5]),
    "none": np.float32([]),
    "yes": np.array(True),
}
RESIZES = [
    (7, "y = Upsample<scales=[1.0, 1.0, 2.5, 3.0], MODE>(x)"),
    (9, "y = Upsample<MODE>(x, up)"),
    (10, "y = Resize<MODE>(x, up)"),
    (10, "y = Resize<MODE>(x, down)"),
    (10, "y = Resize<MODE>(x, both)"),
    (10, "computed = Abs(both)  y = Resize<MODE>(x, computed)"),
    (11, "y = Resize<MODE>(x, none, up)"),
]
IN_A_BRANCH = """y = If(yes) <
    then_branch = a () => (float[A,B,C,D] r) { r = Resize<mode="linear">(x, up) },
    else_branch = b () => (float[A,B,C,D] s) { s = Resize(x, up) }>"""
CASES = [
    *(
        (o, text.replace("MODE", f'mode="{m}"'))
        for o, text in RESIZES
        for m in ("nearest", "linear")
    ),
    (10, "y = Resize(x, both)"),
    (10, IN_A_BRANCH),
    *((11, f"y = {name}(x)") for name in ("Softmax", "LogSoftmax", "Hardmax")),
    *((9, f"y = {name}<axis=2>(x)") for name in ("Softmax", "LogSoftmax", "Hardmax")),
    (9, "y = Pad<pads=[0,0,1,2,0,0,3,0], value=2.0>(x)"),
    (9, "y = Clip<max=0.5>(x)"),
    (9, "y = Slice<starts=[1], ends=[-1], axes=[3]>(x)"),
    (11, "y = ReduceSum<axes=[2]>(x)"),
]


def run(model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": X})[0]


def old_model(folder, opset, body):
    text = f"(float[1,2,7,9] x) => (float[A,B,C,D] y) {{ {body} }}"
    return save_model(folder / "m.onnx", text, opset=opset, **WEIGHTS)


@pytest.mark.parametrize("opset, body", CASES)
def test_the_float_copy_that_optimize_starts_from(opset, body, tmp_path):
    path = old_model(tmp_path, opset, body)
    np.testing.assert_allclose(run(simplified(ic.load(path))), run(onnx.load(path)), atol=1e-5)


@pytest.mark.parametrize("opset, body", [case for case in CASES if case[1] != IN_A_BRANCH])
def test_what_a_device_folds_on_the_host(opset, body, tmp_path):
    path = old_model(tmp_path, opset, body)
    lowered = LoweredGraph(ic.load(path))
    values = lowered.constants | {"x": X}
    for node in lowered.nodes:
        values |= zip(node.output, lowered.fold(node, values))
    np.testing.assert_allclose(values["y"], run(onnx.load(path)), atol=1e-5)


def test_the_standard_domain_by_its_long_name(tmp_path):
    model = onnx.load(old_model(tmp_path, 11, "y = Softmax(x)"))
    expected = run(model)
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    onnx.save(model, path := tmp_path / "long.onnx")
    np.testing.assert_allclose(run(simplified(ic.load(path))), expected, atol=1e-6)
    model = ic.load(path).to_onnx()
    np.testing.assert_allclose(run(new := upgraded(model, 13)), expected, atol=1e-6)
    assert (new.opset_import[0].version, model.opset_import[0].version) == (13, 11)


def test_functions_are_kept():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 11, "own": 1]>
        graph (float[1,2,7,9] x) => (float[1,2,7,9] y) { y = own.Scores(x) }
        <domain: "own", opset_import: ["": 11]> Scores (a) => (b) { b = Softmax(a) }""")
    np.testing.assert_allclose(run(upgraded(model, 13)), np.exp(X) / np.exp(X).sum(), atol=1e-6)


def test_one_module_calls_the_converter():
    sources = (path for name in ("infer_cli", "models") for path in (ROOT / name).rglob("*.py"))
    assert [p.name for p in sources if "version_converter" in p.read_text()] == ["old_opsets.py"]
