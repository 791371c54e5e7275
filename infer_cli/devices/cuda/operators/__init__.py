"""ONNX's operators in PyTorch, on stacks.

A stack is a tensor with one more leading axis than the graph knows of, so that the graph runs on
many inputs at once, each as if alone. An export with a batch of 1 in its Reshapes, or a mean over
its whole batch, thus gets large batches and keeps its meaning. A constant is a stack of length 1.
"""

from infer_cli.devices.cuda.operators import (  # noqa: F401 (each registers its operators)
    arithmetic,
    fused,
    moving,
    norms,
    products,
    quantization,
    windows,
)
from infer_cli.devices.cuda.operators.stacks import OPERATORS, aligned

__all__ = ["OPERATORS", "aligned", "arithmetic"]
