"""transformers' processor settings, against what transformers 5.27 makes of them."""

import json
from pathlib import Path

import numpy as np
import pytest
from common import DATA, cli, color_model, encoded, save_color

from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolver import Resolver

pytestmark = pytest.mark.usefixtures("here")


def test_each_processor_treats_each_setting_as_transformers_does():
    options = ModelOptions(color_model("m.onnx", "N,3,H,W"), exact=True)
    picture = encoded(np.load(DATA / "preprocessing.npz")["picture_0"])
    wrong = []
    for case in json.loads((DATA / "processor_settings.json").read_text()):
        Path("preprocessor_config.json").write_text(json.dumps(case["config"]))
        tensor = Resolver(options).preprocessor.sample(picture).astype(np.float64)
        halves = np.array_split(tensor, 2, 1)
        means = np.ravel([part.mean((1, 2)) for h in halves for part in np.array_split(h, 2, 2)])
        if list(tensor.shape) != case["shape"] or not np.allclose(means, case["means"], 1e-5, 2e-4):
            wrong.append(case["config"])
    assert not wrong, "\n".join(map(str, wrong))


def test_an_unknown_setting_gets_a_note():
    config = {"image_processor_type": "ViTImageProcessor", "size": 8, "do_sharpen": True}
    Path("preprocessor_config.json").write_text(json.dumps(config | {"do_blur": False}))
    stderr = cli("classify", "-m", color_model("m.onnx"), save_color("a.png")).stderr
    assert "not applied: do_sharpen\n" in stderr
