"""Models whose logits are written in the picture, so that a test can choose every score."""

import json
from pathlib import Path

import numpy as np
from common import cli, encoded, save_model

STEP = 1 / 16  # Logits are multiples of this, from -8 to just under 8.


def logit_model(path, outputs, tail="Identity", labels=None, sign=1, **metadata):
    text = f"""(float[N,3,1,{outputs}] x) => (float[N,{outputs}] y) {{
        grey = ReduceMax<keepdims=0>(x, axes)  centred = Sub(grey, middle)
        logits = MatMul(centred, scale)  y = {tail}(logits) }}"""
    metadata["recipe"] = f'step = [{{op = "resize", size = [1, {outputs}], filter = "nearest"}}]'
    metadata |= {"labels": json.dumps(labels)} if labels else {}
    weights = {
        "axes": np.array([1, 2]),
        "middle": np.float32(128),
        "scale": np.eye(outputs, dtype=np.float32) * np.float32(sign * STEP),
    }
    return save_model(path, text, {f"infer_cli.{k}": v for k, v in metadata.items()}, **weights)


def save_logits(path, *logits):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(encoded(np.uint8([np.array(logits) / STEP + 128])))
    return path


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x, float)))


def evaluated(*arguments, **more):
    return json.loads(cli("eval", *arguments, "--json", **more).stdout)
