"""Single operators on `cpu` or `opencl`. docs/opencl.md has an example."""

from infer_cli.errors import OperatorError
from infer_cli.ops.operators import Queue, fft, reduce_min

__all__ = ["OperatorError", "Queue", "fft", "reduce_min"]
