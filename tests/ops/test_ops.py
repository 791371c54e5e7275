"""`op reduce-min` and `op fft`, and the same in Python, on both devices. NumPy is the reference."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from common import cli, need_opencl, on_path
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import infer_cli as ic
from infer_cli import ops
from infer_cli.ops.files import read_signals

pytestmark = pytest.mark.usefixtures("here")
FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64]
TYPES = [*FLOATS, np.int8, np.int16, np.int32, np.int64, np.uint8, np.bool_]
SINE = np.sin(2 * np.pi * 1000 * np.arange(4096) / 44100)


@pytest.fixture(scope="module", params=["cpu", "opencl"])
def device(request):
    if request.param == "opencl":
        need_opencl()
    return request.param


def least(device, x):
    queue = ops.Queue(device)
    size, executor = ops.reduce_min(queue.tensor(x), out := queue.empty((), x.dtype))
    executor(queue.workspace(size), queue)
    return queue.read(out)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_least_is_found_wherever_it_is(device, dtype):
    kind = np.dtype(dtype).kind
    limits = np.iinfo(dtype) if kind in "iu" else None if kind == "b" else ml_dtypes.finfo(dtype)
    low, high = (limits.min, limits.max) if limits else (False, True)
    assert least(device, np.array(high, dtype)) == high
    for size in (1, 17, 70_001):
        for place in {0, size // 3, size - 1}:
            (x := np.full(size + 2, high, dtype))[[0, -1]] = low
            assert least(device, x[1:-1]) == high
            x[1 + place] = low
            got = least(device, x[1:-1])
            assert (got.dtype, got) == (np.dtype(dtype), low)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_order_as_numbers_and_nan_wins(device, dtype):
    x = np.random.default_rng(0).normal(size=5000).astype(dtype)
    assert least(device, x) == x.astype(float).min()
    assert least(device, np.array([np.inf, 1, -np.inf], dtype)) == -np.inf
    for nan in (np.nan, -np.nan):
        x[[7, 4321]] = -np.inf, nan
        assert np.isnan(least(device, x))
    zeros = np.array([0.0, -0.0] * 5000, dtype)
    assert len({least(device, zeros).tobytes() for _ in range(10)}) == 1


@settings(max_examples=60)
@given(st.data())
def test_any_rank_and_view(device, data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=10, max_side=3))
    whole = (
        np.random.default_rng(0).permutation(int(np.prod(shape))).astype(np.int32).reshape(shape)
    )
    parts = [
        slice(data.draw(st.integers(0, n - 1)), None, data.draw(st.sampled_from([1, 2, -1])))
        for n in shape
    ]
    view = np.broadcast_to(whole[(..., *parts)].T, (2, *whole[(..., *parts)].T.shape))
    assert least(device, view) == min(view.ravel().tolist())


def test_a_view_is_not_copied(device):
    view = np.zeros((100, 100), np.float32)[::-3, 5:50:2]
    tensor = ops.Queue(device).tensor(view)
    assert tensor is view if device == "cpu" else tensor.strides == (-300, 2)


def test_the_first_phase_fails_with_canns_codes(device):
    queue = ops.Queue(device)
    x, out = queue.tensor(np.ones((2, 3), np.float32)), queue.empty((), np.float32)

    def code(*tensors):
        with pytest.raises(ic.Error) as caught:
            ops.reduce_min(*tensors)
        return caught.value.code

    assert code(None, out) == code(x, None) == 161001
    assert code(x, queue.empty((), np.int32)) == code(x, queue.empty((2,), np.float32)) == 161002
    assert code(queue.tensor(np.ones(3, np.complex64)), queue.empty((), np.complex64)) == 161002
    assert code(queue.tensor(np.ones((0, 3), np.float32)), out) == code([1.0], out) == 161002
    if device == "opencl":
        assert code(x, np.empty((), np.float32)) == 161002
        with pytest.raises(ops.OperatorError, match="the workspace has 0 bytes"):
            ops.reduce_min(x, out)[1](queue.workspace(0), queue)


@pytest.mark.parametrize(
    "array, printed",
    [
        (np.float32([3, 0.1]), "0.1"),
        (np.array([[2**62 + 1, 2**62 + 3]] * 2, ">i8", order="F"), str(2**62 + 1)),
        (np.array([1.5, -2.5], ml_dtypes.bfloat16), "-2.5"),
        (np.array([True, False]), "False"),
        (np.float16([1, np.nan]), "nan"),
    ],
)
def test_the_command_prints_the_least_in_its_type(device, array, printed):
    np.save("x.npy", array)
    done = cli("op", "reduce-min", "x.npy", "--device", device, "--check", "--profile")
    assert done.stdout == f"{printed}\n"
    assert f"passed on {device}" in done.stderr
    assert f"ms on {device}" in done.stderr


def test_bad_tensors_get_clear_errors():
    np.save("empty.npy", np.zeros((0, 2)))
    np.save("objects.npy", np.array([None]))
    Path("cut.npy").write_bytes(Path("empty.npy").read_bytes()[:20])
    for name, complaint in (
        ("empty", "161002"),
        ("objects", "not a whole"),
        ("cut", "not a whole"),
        ("no", "cannot read"),
    ):
        assert complaint in cli("op", "reduce-min", f"{name}.npy", code=2).stderr
    np.save("x.npy", np.ones(4))
    assert "cpu and opencl" in cli("op", "reduce-min", "x.npy", "--device", "cuda", code=2).stderr
    assert "running on cpu" in cli("op", "reduce-min", "x.npy", "--device", "opencl:99,cpu").stderr


def test_a_wrong_result_fails_the_check(tmp_path):
    wrong = "import numpy as np; from infer_cli.devices.opencl import reference\n"
    (tmp_path / "sitecustomize.py").write_text(
        wrong + "np.min = np.max; reference.fft = lambda x, i: x"
    )
    np.save("x.npy", np.arange(4.0))
    for name in ("reduce-min", "fft"):
        assert "FAILED" in cli("op", name, "x.npy", "--check", env=on_path(tmp_path), code=3).stderr


def test_a_sine_peaks_at_its_frequency_and_comes_back(device):
    np.savetxt("in.csv", SINE, header="value", comments="")
    options = ["--device", device, "--check", "--rate", "44100"]
    done = cli("op", "fft", "in.csv", "-o", "out.csv", "--plot", "p.png", *options)
    assert done.stdout == "peak at bin 93 (1001.3 Hz)\n"
    spectrum, expected = (
        np.loadtxt("out.csv", delimiter=",", skiprows=1) @ [1, 1j],
        np.fft.fft(SINE),
    )
    assert np.abs(spectrum - expected).max() < 1e-5 * np.abs(expected).max()
    assert (
        cli("op", "fft", "out.csv", "-o", "back.npy", "--inverse", *options).stdout == done.stdout
    )
    np.testing.assert_allclose(np.load("back.npy"), SINE, atol=1e-5)
    drawn = (np.asarray(Image.open("p.png")) == (70, 130, 180)).all(2)
    assert np.flatnonzero(drawn[380]).mean() == pytest.approx(80 + 880 * 93 / 2048, abs=2)


def test_a_batch_with_an_offset_and_a_negative_frequency(device):
    np.save("in.npy", [SINE + 5, np.exp(-2j * np.pi * 7 * np.arange(4096) / 4096)])
    done = cli("op", "fft", "in.npy", "-o", "out.npy", "--rate", "4096", "--device", device)
    assert done.stdout == "peak at bin 93 (93.0 Hz)\npeak at bin -7 (-7.0 Hz)\n"
    np.testing.assert_allclose(np.load("out.npy"), np.fft.fft(np.load("in.npy")), atol=0.02)
    assert "one signal" in cli("op", "fft", "in.npy", "-o", "out.csv", code=2).stderr


@pytest.mark.parametrize(
    "text, expected",
    [
        ("1\n-2.5e1\n", [1, -25]),
        ("\ufeffvalue\r\n1.5\r\n\r\n2\r\n", [1.5, 2]),
        ("re,im\n1,2\n3,4\n", [1 + 2j, 3 + 4j]),
        ("1.5, 2\n3,4\n", [1.5 + 2j, 3 + 4j]),
        ("1,-2\n3,4\n", [1 - 2j, 3 + 4j]),
        ("Re;Im\n1,5;-2,25\n3;4\n", [1.5 - 2.25j, 3 + 4j]),
        ("0,142\n-1,5e-1\n", [0.142, -0.15]),
        ("Wert\n1,5\n2\n", [1.5, 2]),
        ('"1,5","2"\n"3","4,5"\n', [1.5 + 2j, 3 + 4.5j]),
        ("# made by hand\n1 2\n3  4\n", [1 + 2j, 3 + 4j]),
        ("time (s)\tvolts\n0\t5\n0,1\t6\n", [5, 6]),
        ("1,5;\n2,5;\n", [1.5, 2.5]),
        ("time_ms,volts\n0,5\n1,6\n", [5, 6]),
        ("# t,value\n0,5\n1,6\n", [5, 6]),
        (",value\n0,5\n1,6\n", [5, 6]),
        ("\u22121.0 # the first\n2\n", [-1, 2]),
    ],
)
def test_csv_as_people_write_it(text, expected):
    Path("in.csv").write_bytes(text.encode())
    np.testing.assert_allclose(read_signals(Path("in.csv")), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("1\n" * 1000, "between 512 and 1024"),
        ("value\n", "no signal"),
        ("1\noops\n", "line 2"),
        ("1;2;3\n", "3 columns"),
        ("1;2\n3\n", "line 2"),
        ("nan\n1\n", "NaN"),
        ("real,imag\n1,\n,2\n", "line 2"),
        ("3e38\n3e38\n", "beyond float32"),
    ],
    ids=range(8),
)
def test_a_bad_signal_writes_nothing(text, complaint):
    Path("in.csv").write_text(text)
    assert complaint in cli("op", "fft", "in.csv", "-o", "out.csv", code=2).stderr
    assert not Path("out.csv").exists()


def test_the_input_is_never_overwritten():
    Path("in.csv").write_text("1\n2\n")
    assert "overwrite" in cli("op", "fft", "in.csv", "-o", "in.csv", code=2).stderr
    assert cli("op", "fft", "in.csv").stdout == "real,imag\n3,0\n-1,0\n"
