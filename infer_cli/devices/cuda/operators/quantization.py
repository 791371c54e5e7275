"""Rounding to 8 bits and back. The layers between compute in floats."""

import torch
from onnx import NodeProto
from torch import Tensor

from infer_cli.devices.cuda.operators.stacks import dim, only, operator


def _objection(node: NodeProto) -> str | None:
    if not any(node.input[2:]):
        return "it has no zero point"
    return only(block_size=[0], output_dtype=[0], precision=[0])(node)


def _along(x: Tensor, values: Tensor, axis: int) -> Tensor:
    """Shape one value, or one for each position on an axis, so that it broadcasts to `x`."""
    sizes = [len(values), *[1] * (x.ndim - 1)]
    if values[0].numel() > 1:
        sizes[dim(axis)] = -1
    return values.reshape(sizes)


@operator("QuantizeLinear", precision="wide", objection=_objection)
def quantize(x: Tensor, scale: Tensor, zero: Tensor, axis: int = 1, **unused: int) -> Tensor:
    limits = torch.iinfo(zero.dtype)
    steps = torch.round(x / _along(x, scale, axis)) + _along(x, zero, axis).float()
    return steps.clamp_(limits.min, limits.max).to(zero.dtype)


@operator("DequantizeLinear", precision="wide", objection=_objection)
def dequantize(x: Tensor, scale: Tensor, zero: Tensor, axis: int = 1, **unused: int) -> Tensor:
    return (x.float() - _along(x, zero, axis).float()) * _along(x, scale, axis)
