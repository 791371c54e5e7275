"""Validation of the tensors given to `reduce_min` and `fft`, shared by the CPU and OpenCL."""

import math
from typing import Any

from infer_cli.errors import OperatorError
from infer_cli.formats.graph import shape_text

MIN_TYPES = "float32 float16 bfloat16 float64 int8 int16 int32 int64 uint8 bool".split()


def _check_tensors(x: Any, out: Any) -> None:
    for name, tensor in (("input", x), ("output", out)):
        if tensor is None:
            raise OperatorError(f"the {name} tensor is missing", OperatorError.MISSING)
        if not hasattr(tensor, "strides") or not hasattr(tensor, "dtype"):
            raise OperatorError(f"the {name} is a {type(tensor).__name__}, and not a tensor")
    if getattr(x, "hardware", None) is not getattr(out, "hardware", None):
        raise OperatorError("the input and the output are on different devices")


def check_reduce_min(x: Any, out: Any) -> None:
    _check_tensors(x, out)
    if x.dtype.name not in MIN_TYPES or not x.dtype.isnative:
        hint = f"it takes {', '.join(MIN_TYPES)}"
        raise OperatorError(f"reduce-min takes no {x.dtype}", hint=hint)
    if out.dtype != x.dtype:
        raise OperatorError(f"the output is {out.dtype}, but the input is {x.dtype}")
    if out.shape not in ((), (1,)):
        raise OperatorError(f"the output has shape {shape_text(out.shape)}, and not [] or [1]")
    if not math.prod(x.shape):
        shape = shape_text(x.shape)
        raise OperatorError(f"an empty tensor, of shape {shape}, has no least element")


def check_fft(x: Any, out: Any) -> None:
    _check_tensors(x, out)
    if not x.dtype == out.dtype == "complex64":
        raise OperatorError(f"fft goes from complex64 to complex64, not {x.dtype} to {out.dtype}")
    if out.shape != x.shape:
        actual, expected = shape_text(out.shape), shape_text(x.shape)
        raise OperatorError(f"the output has shape {actual}, not {expected}")
    if not x.shape or not math.prod(x.shape):
        raise OperatorError("there is no signal to transform")
    if (length := x.shape[-1]) & (length - 1):
        lower = 1 << length.bit_length() - 1
        raise OperatorError(
            f"the length must be a power of two, and {length} is between {lower} and {2 * lower}",
            hint=f"cut the signal to {lower} samples, or pad it with zeros to {2 * lower}",
        )
