"""FOLDER: make 100,000 tiny examples in 100 unequal classes, and a backbone with 768 features."""

import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

folder, random = Path(sys.argv[1]), np.random.default_rng(0)
if not (folder / "backbone.onnx").exists():
    patterns, shares = random.uniform(100, 156, (100, 16, 16, 3)), 1 / np.arange(1, 101)
    for number, label in enumerate(random.choice(100, 100_000, p=shares / shares.sum())):
        (place := folder / "examples" / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = (patterns[label] + random.normal(0, 80, (16, 16, 3))).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(place / f"{number}.png")
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 20]>
        pixels (float[N,3,16,16] x) => (float[N,768] features) { features = Flatten(x) }"""
    )
    onnx.helper.set_model_props(model, {"infer_cli.recipe": '[[step]]\nop="resize"\nsize=[16,16]'})
    onnx.save(model, folder / "backbone.onnx")
