"""FOLDER COUNT...: make tiny.onnx, and for each count a folder of that many 64 x 64 JPEGs."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

work, rng = Path(sys.argv[1]), np.random.default_rng(0)
model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["": 20]>
    tiny (float[N,3,32,32] x) => (float[N,10] y) {
        c = Conv<strides=[2,2]>(x, kernel)  r = Relu(c)  p = GlobalAveragePool(r)
        f = Flatten(p)  y = Gemm(f, weights)
    }""")
for name, shape in (("kernel", (8, 3, 3, 3)), ("weights", (8, 10))):
    array = rng.normal(size=shape).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
onnx.save(model, work / "tiny.onnx")

photo = Image.open(Path(__file__).parents[1] / "test_data/cat.jpg").resize((64, 64))
for count in map(int, sys.argv[2:]):
    if not (folder := work / f"thumbnails-{count}").exists():
        folder.mkdir()
        for number in range(count):
            if number < 360:
                photo.rotate(number).save(folder / f"{number:06}.jpg")
            else:
                os.link(folder / f"{number % 360:06}.jpg", folder / f"{number:06}.jpg")
