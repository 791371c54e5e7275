"""What the tests of TFLite and MindSpore Lite files share."""

import struct

import numpy as np
from common import DATA
from PIL import Image

import infer_cli as ic

LITE = DATA / "lite"
RUNNABLE = sorted(
    path
    for path in LITE.iterdir()
    if path.suffix in (".tflite", ".ms") and path.with_suffix(".npz").exists()
)
# Shares of the largest output. Rounding to 8 bits can fall the other way in any layer.
TOLERANCES = {"int8": 0.03, "uint8": 0.03, "core": 0.06, "int4": 0.03, "quant": 0.03}
TOLERANCES |= {"dynamic": 0.01, "int16": 1e-3}
FLOAT_TOLERANCE = 1e-4


def golden(path):
    return np.load(path.with_suffix(".npz"))


def check_outputs(path, device="cpu"):
    """Compare with the outputs of the maker's runtime, which ran the images one at a time."""
    expected, graph = golden(path), ic.load(path)
    images, size = expected["input_0"], graph.inputs[0].shape[0]
    with ic.Model.build(graph, ic.Context(device, threads=1, precision="fp32")) as model:
        batches = np.split(images, len(images) // (size or len(images)))
        outputs = [np.concatenate(rows) for rows in zip(*(model.predict([x]) for x in batches))]
    assert len(outputs) == len(expected) - 1
    tolerance = TOLERANCES.get(path.stem.rpartition("_")[2], FLOAT_TOLERANCE)
    for number, output in enumerate(outputs):
        want = expected[f"output_{number}"]
        assert (number, output.dtype, output.shape) == (number, want.dtype, want.shape)
        want = want.astype(np.float64)
        np.testing.assert_allclose(output, want, 0, tolerance * np.abs(want).max())


def save_pictures(name, mean, std):
    """Save the pictures whose normalised pixels are a float case's inputs, and name them."""
    pixels = np.rint(golden(LITE / f"{name}_float.tflite")["input_0"] * std + mean)
    for number, picture in enumerate(pixels.astype(np.uint8)):
        Image.fromarray(picture).save(f"{number}.png")
    return [f"{number}.png" for number in range(len(pixels))]


def damaged(content, random):
    """Return a file with a few bytes or aligned numbers changed, and now and then cut short."""
    data = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 4, 16])):
        place = random.randrange(8, len(data) - 8)
        if random.random() < 0.4:
            data[place] = random.choice([0, 1, 0x7F, 0xFF, random.randrange(256)])
            continue
        # Most of a file is weights. Small numbers are its offsets, sizes and settings.
        for _ in range(20):
            place = random.randrange(8, len(data) - 8) // 4 * 4
            if abs(old := struct.unpack_from("<i", data, place)[0]) < 64:
                break
        new = random.choice([old + 1, old - 1, 0, -1, 2, 3, 255, 9999, 2**20, 2**31 - 1, -(2**31)])
        struct.pack_into("<I", data, place, new % 2**32)
    return bytes(data[: random.randrange(len(data))] if random.random() < 0.05 else data)
