"""Choosing a device from a list, and what the chosen one is asked for."""

import numpy as np
import pytest
from board_driver import BOARD
from common import DATA, PHOTOS, cli, plugin, save_color, save_model

pytestmark = pytest.mark.usefixtures("color_default")


def test_a_plugin_gets_what_it_offers_and_fixed_shapes(tmp_path):
    env = plugin(tmp_path / "site", "board", BOARD)
    save_model("a.onnx", "(float[N] x) => (float[N] y) { y = Add(x, x) }")
    np.savez("in.npz", x=np.float32([1, 2]))
    options = ["--device-option", "a=b=c", "--performance-mode", "low", "--priority", "high"]
    done = cli(
        "run", "a.onnx", "in.npz", "-o", "out.npz", "--device", "board:1,cpu", *options, env=env
    )
    assert np.load("out.npz")["output_0"].tolist() == [3, 5]
    assert done.stderr.splitlines() == [
        "note: --priority has no effect on board",
        "note: running on board:1",
        "(2,) [2] fp16 low None {'a': 'b=c'}",
    ]


def test_a_named_device_never_falls_back_but_a_list_does(tmp_path):
    env = plugin(tmp_path / "site", "board", BOARD)
    save_color("a.png")
    done = cli("classify", "a.png", "--device", "board", env=env, code=2)
    assert "board cannot run 4 of 4 nodes" in done.stderr
    assert "Gemm (logits: no kernel)" in done.stderr
    assert not done.stdout
    done = cli("classify", "a.png", "--device", "board:2,board,example,cpu", env=env)
    assert "running on cpu, because board:2 is unavailable: unplugged; board cannot" in done.stderr
    assert "red" in done.stdout


def test_auto_says_which_device_when_it_is_asked_for():
    save_color("a.png")
    assert cli("classify", "a.png", "--device", "auto").stderr == "note: running on cpu\n"
    assert (
        cli("classify", "a.png").stderr == cli("classify", "a.png", "--device", "cpu").stderr == ""
    )


@pytest.mark.parametrize(
    "options, complaint",
    [
        (["--device", "cpuu,cpu"], "did you mean 'cpu'"),
        (["--device", "cpu:2"], "there is no cpu:2"),
        (["--device", "ascend"], "ascend is unavailable"),
        (["--device", "ort"], "here there is ort:CPU"),
        (["--device", "ort:tensorrtt"], "did you mean 'tensorrt'"),
        (["--device", "cpu", "--precision", "fp16"], "does not compute in fp16"),
        (["--device", "cpu", "--device-option", "a=1"], "takes no options"),
        (["--device-option", "a=1"], "auto takes no"),
        (["--device-option", "a"], "not KEY=VALUE"),
    ],
)
def test_a_device_that_cannot_be_had_is_an_error(options, complaint):
    model = DATA / "mindir/ms2.10_lenet.mindir"
    assert complaint in cli("classify", PHOTOS, "-m", model, *options, code=2).stderr
