"""`eval --find-recipe`, on models that only one kind of recipe suits."""

import json
from pathlib import Path

import numpy as np
import pytest
from common import BLUE, GREEN, RED, cli, color_model, save_color, save_model
from PIL import Image

pytestmark = pytest.mark.usefixtures("here")


def ranking(model, *options, code=0):
    done = cli("eval", "data", "-m", model, "--find-recipe", "--json", *options, code=code)
    return json.loads(done.stdout)["ranking"]


def top1(model, recipe):
    return json.loads(cli("eval", "data", "-m", model, "--recipe", recipe, "--json").stdout)["top1"]


def test_a_built_in_recipe_that_is_right_ranks_first():
    Path("labels.txt").write_text("blue\ngreen\nred")  # So this model wants BGR.
    for name, color in (("red", RED), ("green", GREEN), ("blue", BLUE)):
        save_color(f"data/{name}/1.png", color)
    Path("data/red/broken.png").touch()
    rows = ranking(color_model("m.onnx"), code=1)
    best = {row["recipe"] for row in rows if row["top1"] == 3 / 4}
    assert {"caffe", "keras-caffe", "paddleocr"} <= best <= {row["recipe"] for row in rows[:4]}
    assert {row["top1"] for row in rows[4:]} == {1 / 4}


def test_order_and_range_are_found_together_and_saved():
    """Each class is the distance to one colour, in BGR from 0 to 1."""
    colors = np.array([(250, 0, 0), (0, 0, 250), (120, 0, 0), (70, 0, 0), (190, 0, 0)])
    for index, color in enumerate(colors):
        save_color(f"data/{index}/1.png", tuple(color))
    centres = (colors[:, ::-1] / 255).astype(np.float32)
    body = "g = GlobalAveragePool(x) f = Flatten(g) y = Gemm(f, w, b)"
    text = f"(float[N,3,8,8] x) => (float[N,5] y) {{ {body} }}"
    model = save_model("m.onnx", text, w=2 * centres.T, b=-(centres**2).sum(1))
    best, *others = ranking(model, "--save-recipe", "best.toml")
    assert (best["recipe"].split(",")[1:], best["top1"]) == (["bgr", "0..1"], 1)
    assert all(row["top1"] < 1 for row in others if "," not in row["recipe"])
    assert top1(model, "best.toml") == top1(model, best["recipe"]) == 1


def test_size_and_fit_are_found():
    """The model takes any size, but reads its answer from column 95 of a picture 100 wide."""
    for index in (0, 1):
        for width in (50, 200, 600):
            pixels = np.zeros((30, width, 3), np.uint8)
            pixels[:] = (RED, GREEN)[1 - index]
            pixels[:, width * 92 // 100 : width * 98 // 100] = (RED, GREEN)[index]
            Path(f"data/{index}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"data/{index}/{width}.png")
    body = (
        "c = Gather<axis = 3>(x, column) g = GlobalAveragePool(c) f = Flatten(g) y = MatMul(f, w)"
    )
    text = f"(float[N,3,H,W] x) => (float[N,2] y) {{ {body} }}"
    model = save_model("m.onnx", text, column=np.array([95]), w=np.eye(3, 2, dtype=np.float32))
    best = ranking(model)[0]
    assert (best["recipe"].split(",")[::3], best["top1"]) == (["stretch", "32x100"], 1)


def test_the_saved_recipe_replaces_no_input():
    save_color("data/0/1.png")
    arguments = ("eval", "data", "-m", color_model("m.onnx"), "--save-recipe", "m.onnx")
    assert "needs --find-recipe" in cli(*arguments, code=2).stderr
    assert "m.onnx" in cli(*arguments, "--find-recipe", code=2).stderr
    assert top1("m.onnx", "torchvision") == 1
