"""The opencl device: kernels against their references, and graphs against MindSpore and the CPU."""

import copy
import json
import os

import numpy as np
import pytest
from common import (
    DATA,
    PHOTOS,
    assert_matches,
    cli,
    either_set,
    inputs_of,
    need_opencl,
    save_model,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import infer_cli as ic
from infer_cli.devices.lowering import window
from infer_cli.devices.opencl import convolution, elementwise, fft, reduce_min, reference
from infer_cli.devices.opencl.elementwise import Function
from infer_cli.devices.opencl.executors import CommandQueue
from infer_cli.devices.opencl.hardware import Hardware, open_hardware
from infer_cli.devices.opencl.tensors import CHANNELS_LAST, Memory, Tensor
from infer_cli.errors import OperatorError

OPENCL, CPU = ic.Context("opencl"), ic.Context("cpu")
FAMILIES = ("resnet", "resnext", "vgg", "mobile", "efficientnet", "densenet", "inception")


@pytest.fixture(scope="module", autouse=True)
def real():
    need_opencl()
    return open_hardware(ic.DeviceInfo("opencl"))


@pytest.fixture(scope="module", params=["as it is", "a small board"])
def hardware(request, real):
    if request.param == "as it is":
        return real
    board = copy.copy(real)
    board.is_gpu, board.compute_units, board.max_group_size, board.local_bytes = True, 2, 24, 1024
    return board


def values(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def channels_last(hardware, x):
    return Tensor.from_array(hardware, x.transpose(CHANNELS_LAST).copy().transpose(0, 3, 1, 2))


def poisoned(hardware, shape):
    return channels_last(hardware, np.full(shape, np.nan, np.float32))


def assert_gives(executor, out, expected, tolerance):
    hardware, queue = out.hardware, CommandQueue(out.hardware)
    for launch in executor.launches:
        assert launch._sizes[1][0] <= hardware.max_group_size
        assert (
            launch._kernel.get_work_group_info(0x11B2, hardware.device) <= hardware.local_bytes + 16
        )
    executor(Memory(hardware, executor.workspace_size), queue)
    peak = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(queue.read(out), expected, 0, reference.TOLERANCES[tolerance] * peak)


@pytest.mark.parametrize("name", reference.FUNCTIONS)
def test_each_function(real, name):
    x, y, z = values(5, 40, 3).T * 4, values(40, 1), values(5)[::-1]
    x = np.abs(x) if name in ("LOG", "SQRT", "POW") else x
    x[0, 0, 0] = np.nan
    out = Tensor.empty(real, x.shape, order=(2, 0, 1))
    executor = elementwise.elementwise(
        Function(name, 0.25, 1.5), [Tensor.from_array(real, a) for a in (x, y, z)], out
    )
    with np.errstate(invalid="ignore"):
        expected = reference.FUNCTIONS[name](x.astype(float), y, z, 0.25, 1.5)
    assert_gives(executor, out, expected, "elementwise")


@pytest.mark.parametrize("how", reference.REDUCTIONS)
@pytest.mark.parametrize("over", [(0,), (1, 2), (0, 2), (0, 1, 2)])
def test_reducing(hardware, how, over):
    x = values(7, 33, 100)[:, ::-1, ::2]
    expected = np.asarray(reference.REDUCTIONS[how](x.astype(float), over))
    out = Tensor.empty(hardware, expected.shape)
    executor = elementwise.reduce(how, Tensor.from_array(hardware, x), over, out)
    assert_gives(executor, out, expected, "sum" if how == "ADD" else "exact")


def test_multiplying_matrices(real):
    a, b = values(2, 1, 9, 5).swapaxes(2, 3), values(3, 9, 7)
    out = Tensor.empty(real, (2, 3, 5, 7))
    assert_gives(
        elementwise.matmul(Tensor.from_array(real, a), Tensor.from_array(real, b), out),
        out,
        np.matmul(a, b),
        "sum",
    )


CONVOLUTIONS = {  # Channels in, the weights' shape, and the settings.
    "a stem": (3, (8, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
    "wider than a tile": (24, (132, 24, 1, 1), {}),
    "odd channels": (8, (5, 8, 3, 2), {"dilations": [2, 3], "pads": [0, 1, 2, 3]}),
    "grouped": (16, (24, 8, 3, 3), {"auto_pad": "SAME_LOWER", "strides": [1, 2]}),
    "depthwise": (6, (12, 1, 3, 5), {"pads": [1, 2, 1, 2], "strides": [2, 1]}),
}


def convolves(hardware, name):
    channels, shape, how = CONVOLUTIONS[name]
    x, weights, bias = values(2, channels, 13, 11), values(*shape), values(shape[0])
    geometry, activation = window(how, x.shape[2:], shape[2:]), Function("CLIP", -1, 6)
    residual = values(2, shape[0], *geometry.outputs, seed=1)
    out, on_device = (
        poisoned(hardware, residual.shape),
        [channels_last(hardware, a) for a in (x, residual)],
    )
    executor = convolution.convolution(
        on_device[0], weights, bias, out, geometry, on_device[1], activation
    )
    assert_gives(
        executor,
        out,
        reference.convolution(x, weights, bias, geometry, residual, activation),
        "sum",
    )


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolving(hardware, name):
    convolves(hardware, name)


@pytest.mark.parametrize("tile", convolution.TILES, ids=str)
@pytest.mark.parametrize("name", ["a stem", "wider than a tile"])
def test_every_tile(real, monkeypatch, tile, name):
    monkeypatch.setattr(convolution, "_candidate_tiles", lambda *given: [tile])
    convolves(real, name)


@pytest.mark.parametrize("how, counts_padding", [("MAX", False), ("ADD", False), ("ADD", True)])
def test_pooling(real, how, counts_padding):
    x = values(2, 5, 10, 9)
    geometry = window(
        {"strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1}, x.shape[2:], [3, 2]
    )
    out = poisoned(real, (2, 5, *geometry.outputs))
    executor = convolution.pool(how, channels_last(real, x), out, geometry, counts_padding)
    assert_gives(executor, out, reference.pool(x, geometry, how, counts_padding), "sum")


@pytest.mark.parametrize("length", [1, 2, 8, 32, 512, 4096, 1 << 17])
@pytest.mark.parametrize("inverse", [False, True])
def test_transforming(hardware, length, inverse):
    x = values(3, 2 * length).view(np.complex64)
    out, expected = Tensor.empty(hardware, x.shape, x.dtype), reference.fft(x, inverse)
    np.testing.assert_allclose(
        expected, (np.fft.ifft if inverse else np.fft.fft)(x.astype(complex)), atol=1e-9
    )
    assert_gives(fft.fft(Tensor.from_array(hardware, x), out, inverse), out, expected, "fft")


def test_the_least_element(hardware):
    x = values(300, 1001)
    for view in (x, x[::-2, 3::5]):
        out = Tensor.empty(hardware, ())
        assert_gives(
            reduce_min.reduce_min(Tensor.from_array(hardware, view), out),
            out,
            reference.reduce_min(view),
            "exact",
        )


@settings(max_examples=200)
@given(
    st.permutations(range(4)),
    st.sampled_from([1, 2, -1]),
    st.permutations([2, 3, 4, 6, 1]),
    st.integers(1, 5),
)
def test_a_reshaped_view_is_numpys(real, order, step, sizes, rank):
    x = (
        np.arange(144 * abs(step), dtype=np.float32)
        .reshape(2, 6, 3, -1)[..., ::step]
        .transpose(order)
    )
    shape = (*sizes[: rank - 1], int(np.prod(sizes[rank - 1 :])))
    view = Tensor.from_array(real, x).reshaped(shape)
    assert (view is not None) == np.shares_memory(x, x.reshape(shape))
    assert view is None or np.array_equal(CommandQueue(real).read(view), x.reshape(shape))


def test_the_first_phase_validates_and_allocates_nothing(real):
    x, weights = Tensor.empty(real, (1, 4, 8, 8), order=CHANNELS_LAST), values(4, 4, 1, 1)
    out, geometry = Tensor.empty(real, x.shape, order=CHANNELS_LAST), window({}, [8, 8], [1, 1])
    (launch,) = convolution.convolution(x, weights, values(4), out, geometry).launches
    assert all(memory._buffer is None for memory in launch.memories)
    for wrong in (
        (x, values(4, 3, 1, 1), values(4), out),
        (Tensor.empty(real, x.shape), weights, values(4), out),
        (x, weights, values(4), Tensor.empty(real, (1, 4, 8, 7), order=CHANNELS_LAST)),
        (Tensor.empty(real, x.shape, np.int32, CHANNELS_LAST), weights, values(4), out),
    ):
        with pytest.raises(OperatorError):
            convolution.convolution(*wrong, geometry)


@pytest.mark.parametrize("which", ["selection", "whole"])
def test_mindir_files_give_mindspores_outputs_or_are_refused(which):
    ran = []
    for path in sorted(either_set(which, "mindir").glob("*.mindir")):
        recorded = path.with_name(path.stem.removesuffix("_graph") + ".npz")
        if not recorded.exists() or any(word in path.name for word in ("encrypted", "train")):
            continue
        try:
            model = ic.Model.build(ic.load(path), OPENCL)
        except ic.DeviceError as error:
            assert error.kind == "unsupported"
            assert not any(word in path.name for word in (*FAMILIES, "reducemin", "fft")), error
            continue
        expected = np.load(recorded)
        assert_matches(
            model.predict(inputs_of(expected)), expected, 5e-3 if "fp16" in path.name else 1e-4
        )
        ran.append(path)
    assert len(ran) > (130 if which == "whole" else 20)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_real_resnets_stay_within_a_thousandth(name):
    model = os.getenv("INFER_CLI_TEST_RESNET18", name) if name == "resnet18" else name
    ours, theirs = (
        [sorted(r.top) for r in ic.classify(PHOTOS, model, context=c, scores="raw", top_k=1000)]
        for c in (OPENCL, CPU)
    )
    scores = [[p.score for top in each for p in top] for each in (ours, theirs)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_a_plan_fuses_shares_memory_and_then_only_enqueues(monkeypatch):
    model = ic.Model.build(ic.load(DATA / "mindir/ms2.10_resnet.mindir"), OPENCL)
    x = values(*model.inputs[0].shape)
    (first,) = model.predict([x])
    launches = model.executable.plan({model.inputs[0].name: x}).executor.launches
    assert sum(launch.label.startswith("elementwise") for launch in launches) == 1  # To NHWC.
    made = {launch.memories[0] for launch in launches}
    assert len({memory.backing for memory in made}) <= 7 < len(made)
    monkeypatch.setattr(Hardware, "kernel", None)
    monkeypatch.setattr("pyopencl.Buffer", None)
    model.predict([values(*x.shape, seed=1)])
    assert np.array_equal(model.predict([x])[0], first)


def test_programs_are_compiled_once_for_a_device_and_driver(real, cache_folder):
    def entries(name=real.name):
        (fresh := Hardware(real.device)).name = name
        fresh.kernel("matmul", "matmul")
        return {path: path.stat().st_ino for path in cache_folder.rglob("program.bin")}

    assert len(first := entries()) == 1
    assert entries() == first
    assert len(entries("the same with a newer driver")) == 2
    with pytest.raises(ic.DeviceError, match=r"(?s)does not compile.*nonsense"):
        real.kernel("reduce", "reduce", LANES="1\n#error nonsense")


def test_other_graphs_are_refused_with_their_nodes(here):
    done = cli(
        "classify", PHOTOS, "-m", DATA / "mindir/ms1.10_vit.mindir", "--device", "opencl", code=2
    )
    assert "LayerNormalization (" in done.stderr
    model = save_model("m.onnx", "(float[1,12,2] x) => (float[1,12,2] y) { y = DFT(x) }")
    with pytest.raises(ic.DeviceError, match="its length is 12"):
        ic.Model.build(ic.load(model), OPENCL)


def test_the_conformance_suite_passes():
    found = json.loads(cli("devices", "check", "opencl", "--json").stdout)
    assert found["passed"] > 125


def test_bench_shows_each_kernels_time():
    model = DATA / "mindir/ms2.10_mobilenetv3.mindir"
    done = cli(
        "bench", "-m", model, "--device", "opencl", "--profile", "--json", "--seconds", "0.05"
    )
    kernels = {
        entry["operator"].split()[0]: entry["ms"]
        for entry in json.loads(done.stdout)["runs"][0]["operators"]
    }
    assert {"convolve", "depthwise", "reduce", "elementwise"} <= set(kernels)
    assert min(kernels.values()) > 0
