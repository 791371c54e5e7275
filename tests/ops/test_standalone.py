"""`op reduce-min` and `op fft` on both devices."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from common import cli, on_path
from PIL import Image

pytestmark = pytest.mark.usefixtures("here")
SINE = np.sin(2 * np.pi * 1000 * np.arange(4096) / 44100)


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
    wrong = "import numpy as np; from infer_cli.devices.opencl import fft\n"
    (tmp_path / "sitecustomize.py").write_text(
        wrong + "np.min = np.max; fft.fft_on_cpu = lambda x, i: x"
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


def test_the_input_is_never_overwritten():
    Path("in.csv").write_text("1\n2\n")
    assert "overwrite" in cli("op", "fft", "in.csv", "-o", "in.csv", code=2).stderr
    assert cli("op", "fft", "in.csv").stdout == "real,imag\n3,0\n-1,0\n"
