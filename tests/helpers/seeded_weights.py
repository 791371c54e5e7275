"""Checkpoints that are made again from a seed, so that only their layout has to be stored."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def seeded_weights(layout):
    """`layout` gives each tensor's shape, and the middle and half-width of its uniform values."""
    bits, weights = np.random.PCG64(0), {}  # NumPy promises never to change the raw stream.
    for name, (shape, middle, spread) in sorted(layout.items()):
        count = int(np.prod(shape))
        noise = bits.random_raw(count // 4 + 1).view("<i2")[:count].reshape(shape)
        weights[name] = np.asarray(noise * np.float32(spread / 2**15) + np.float32(middle))
    return weights


def save_checkpoint(folder, case):
    """Write a case's JSON files and its weights."""
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    for name, content in case["files"].items():
        (folder / name).write_text(json.dumps(content))
    save_file(seeded_weights(case["layout"]), folder / "model.safetensors", {"format": "pt"})
    return folder
