"""Heads turn a model's outputs into ranked classes with scores.

The table is keyed by the value of `--scores`. It names each class as text, so that the command can
list the choices without importing NumPy.
"""

HEADS = {
    "softmax": "infer_cli.spec.heads.monotonic:Softmax",
    "sigmoid": "infer_cli.spec.heads.monotonic:Sigmoid",
    "raw": "infer_cli.spec.heads.monotonic:Raw",
    "dequantized": "infer_cli.spec.heads.monotonic:Dequantized",
}
