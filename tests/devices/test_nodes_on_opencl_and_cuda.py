"""ONNX's node tests on the devices that have our own operators: each case is right, or refused."""

from typing import NamedTuple

import numpy as np
import onnx
import pytest
from common import need_opencl, save_model
from node_cases import in_earlier_opsets, standard_cases, with_constants

import infer_cli as ic
from infer_cli.formats.onnx_loader import from_memory

ON_THE_HOST = {"Constant", "Shape", "Size"}
LEAST_ATOL = 1e-6  # Some cases allow less than float32's rounding of values near 1.
# How many cases have to run, so that refusing them is no way to pass.
LEAST_STANDARD = {"cuda": 980, "opencl": 490}
LEAST_EARLIER = {"cuda": 690, "opencl": 530}


class Target(NamedTuple):
    name: str
    operators: set[str]

    def run(self, graph, inputs):
        with ic.Model.build(graph, ic.Context(self.name, precision="fp32")) as model:
            return model.predict(inputs)


@pytest.fixture(params=["cuda", "opencl", pytest.param("card", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "opencl":
        need_opencl()
        from infer_cli.devices.opencl.nodes import BUILDERS

        return Target("opencl", {*BUILDERS, *ON_THE_HOST})
    pytest.importorskip("torch")
    import no_card

    from infer_cli.devices.cuda.operators import OPERATORS

    if request.param != "card":
        no_card.install(monkeypatch)
    return Target("cuda", {*OPERATORS, *ON_THE_HOST, "If"})


def runs_rightly(device, case):
    """Return False if the device refuses the case. Raise if it crashes or is wrong."""
    try:
        outputs = device.run(from_memory(case.name, case.model.SerializeToString()), case.inputs)
    except ic.DeviceError as error:
        takes_no_empty_tensors = error.kind == "invalid_input" and "empty" in str(error)
        if error.kind == "unsupported" or takes_no_empty_tensors:
            return False
        raise
    for got, expected in zip(outputs, case.outputs, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, expected)
        else:
            got, expected = got.astype(float), expected.astype(float)
            np.testing.assert_allclose(got, expected, case.rtol, max(case.atol, LEAST_ATOL))
    return True


def assert_right_or_refused(device, cases, least):
    ran, failures = 0, []
    for case in cases:
        try:
            ran += runs_rightly(device, case)
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(repr(error).split())[:300]}")
    assert not failures, "\n".join(failures)
    assert ran >= least


def cases_for(device):
    return [case for case in standard_cases() if case.inputs and case.operators <= device.operators]


def test_onnxs_node_tests(device):
    cases = cases_for(device)
    cases += [with_constants(case) for case in cases if len(case.inputs) > 1]
    assert_right_or_refused(device, cases, LEAST_STANDARD[device.name])


def test_earlier_opsets_give_onnxruntimes_results(device):
    cases = [older for case in cases_for(device) for older in in_earlier_opsets(case)]
    assert_right_or_refused(device, cases, LEAST_EARLIER[device.name])


X = np.random.default_rng(0).normal(size=(2, 4, 3, 5)).astype(np.float32)
WEIGHTS = {
    "low": np.float32(-1),
    "high": np.float32(1),
    "nan": np.float32([np.nan]),
    "matrix": X[0, 0].T,
    "kernel": X[:, :, :1, :1],
    "first": np.arange(3),
    "last": np.array([-1]),
    "two": np.float32([2, 3]),
    "crop": np.array([0, 0, -1, 2, 0, 0, 1, -2]),
}


def one_graph(folder, opset, body):
    text = f"(float[2,4,3,5] x) => (float[1,N] y) {{ {body}  y = Flatten<axis=0>(r) }}"
    return save_model(folder / "m.onnx", text, opset=opset, **WEIGHTS)


CROPPED, PADS = X[:, :, 1:, :3], [(0, 0), (0, 0), (0, 1), (2, 0)]
SUM, SPECTRUM = X.sum((0, 1, 2)), np.fft.fft(X, axis=1)
SOFTMAX_OF_ROWS = np.exp(X) / np.exp(X).sum((1, 2, 3), keepdims=True)


@pytest.mark.parametrize(
    "opset, body, expected",
    [
        (13, "c = Conv(x, kernel)  r = Clip(c, high, low)", np.full((2, 2, 3, 5), -1)),
        (18, "r = ReduceL2<noop_with_empty_axes=1>(x)", abs(X)),
        (29, "r = Gemm<beta=0.0>(x, matrix, nan)", X @ X[0, 0].T),
        (29, "v = ReduceSum<keepdims=0>(x, first)  r = Gemm<transA=1>(v, matrix)", SUM @ X[0, 0].T),
        (17, "u = Unsqueeze(x, last)  r = DFT(u)", np.stack([SPECTRUM.real, SPECTRUM.imag], -1)),
        (12, "r = Softmax(x)", SOFTMAX_OF_ROWS),
        (10, "r = LogSoftmax(x)", np.log(SOFTMAX_OF_ROWS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_node_tests_leave_out(device, tmp_path, opset, body, expected):
    (y,) = device.run(ic.load(one_graph(tmp_path, opset, body)), [X])
    np.testing.assert_allclose(y.ravel(), expected.ravel(), 1e-4, 1e-5)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_group_normalization_with_a_scale_for_each_group_is_refused(device, tmp_path):
    path = one_graph(tmp_path, 18, "r = GroupNormalization<num_groups=2>(x, two, two)")
    with pytest.raises(ic.DeviceError, match=r"GroupNormalization.*deprecated"):
        device.run(ic.load(path), [X])


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_crops_before_it_pads(device, tmp_path, mode):
    graph = ic.load(one_graph(tmp_path, 19, f'r = Pad<mode="{mode}">(x, crop)'))
    assert np.array_equal(device.run(graph, [X])[0].ravel(), np.pad(CROPPED, PADS, mode).ravel())


@pytest.mark.parametrize("opset, axes", [(11, (1, 2, 3)), (13, 3)])
@pytest.mark.parametrize("node_domain", ["", "ai.onnx"])
@pytest.mark.parametrize("imported_before", [False, True])
def test_the_standard_domain_spelt_out(device, tmp_path, opset, axes, node_domain, imported_before):
    model = onnx.load(path := one_graph(tmp_path, opset, "r = Softmax(x)"))
    del model.opset_import[imported_before:]
    if imported_before:  # onnxruntime takes the later of two imports.
        model.opset_import[0].version = 12 if opset == 13 else 13
    model.opset_import.add(domain="ai.onnx", version=opset)
    model.graph.node[0].domain = node_domain
    onnx.save(model, path)
    expected = np.exp(X) / np.exp(X).sum(axes, keepdims=True)
    for target in (Target("cpu", set()), device):
        (y,) = target.run(ic.load(path), [X])
        np.testing.assert_allclose(y.ravel(), expected.ravel(), 1e-4)
