"""ONNX's operators in PyTorch, on stacks.

A stack is a tensor with one more axis in front than the graph knows of: it runs the graph on many
inputs at once, each as if alone. So an export with a batch of 1 in its Reshapes, or a mean over
its whole batch, gets large batches and keeps its meaning. A constant's first axis has length 1.
"""

from infer_cli.devices.cuda.operators import elementwise, layers, moving, reducing, resampling
from infer_cli.devices.cuda.operators.stacks import OPERATORS, aligned

__all__ = ["OPERATORS", "aligned", "elementwise", "layers", "moving", "reducing", "resampling"]
