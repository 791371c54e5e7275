"""Pooling, reducing and sorting, and the Fourier transform."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from infer_cli.devices.cuda.operators.stacks import Ints, as_images, dim, only, operator, padded
from infer_cli.devices.lowering import Window, window


def _pooled(name: str, images: Tensor, moves: Window, **options: Any) -> Tensor:
    pool: Callable[..., Tensor] = getattr(F, f"{name}_pool{images.ndim - 2}d")
    y = pool(images, moves.kernel, moves.strides, **options)
    return y[(slice(None), slice(None), *(slice(size) for size in moves.outputs))]


@operator("MaxPool", objection=only())
def max_pool(x: Tensor, kernel_shape: list[int], **settings: Any) -> Tensor:
    images, moves = as_images(x), window(settings, x.shape[3:], kernel_shape)
    pads, after = moves.before, [a + b for a, b in zip(moves.after, moves.overhang)]
    if pads != after or any(2 * pad > side for pad, side in zip(pads, kernel_shape)):
        images, pads = padded(images, pads, after, value=-math.inf), [0] * len(pads)
    y = _pooled("max", images, moves, padding=pads, dilation=moves.dilations)
    return y.reshape(*x.shape[:2], *y.shape[1:])


@operator("AveragePool", objection=only(dilations=[[1], [1, 1], [1, 1, 1]]))
def average_pool(x: Tensor, kernel_shape: list[int], **settings: Any) -> Tensor:
    moves = window(settings, x.shape[3:], kernel_shape)
    after, zeros = [a + b for a, b in zip(moves.after, moves.overhang)], [0] * len(kernel_shape)
    y = _pooled("avg", padded(as_images(x), moves.before, after), moves)
    if any(moves.before + after):  # Divide by the share of each window that counts.
        counted = float(settings.get("count_include_pad", 0))
        mask = padded(x.new_ones(1, 1, *x.shape[3:]), moves.before, moves.after, value=counted)
        y = y / _pooled("avg", padded(mask, zeros, moves.overhang), moves)
    return y.reshape(*x.shape[:2], *y.shape[1:])


operator("GlobalAveragePool")(lambda x: x.mean(tuple(range(3, x.ndim)), True))
operator("GlobalMaxPool")(lambda x: x.amax(tuple(range(3, x.ndim)), True))


def _reduce_axes(
    function: Callable[..., Tensor],
    x: Tensor,
    axes: Ints = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if not axes and (noop_with_empty_axes or x.ndim == 1):
        return x
    dims = [dim(axis) for axis in axes or range(x.ndim - 1)]
    return function(x, dim=dims, keepdim=bool(keepdims)).to(x.dtype)


operator("ReduceMean", (1,))(partial(_reduce_axes, torch.mean))
operator("ReduceMax", (1,))(partial(_reduce_axes, torch.amax))
operator("ReduceMin", (1,))(partial(_reduce_axes, torch.amin))
operator("ReduceSum", (1,), "wide")(partial(_reduce_axes, torch.sum))
operator("ReduceL2", (1,), "wide")(partial(_reduce_axes, torch.linalg.vector_norm))
operator("ReduceLogSumExp", (1,), "wide")(partial(_reduce_axes, torch.logsumexp))


@operator("ArgMax", objection=only(select_last_index=[0]))
def arg_max(x: Tensor, axis: int = 0, keepdims: int = 1, **unused: Any) -> Tensor:
    return x.argmax(dim(axis), bool(keepdims))


@operator("TopK", (1,))
def top_k(x: Tensor, k: list[int], axis: int = -1, largest: int = 1, **unused: Any) -> list[Tensor]:
    ordered = torch.sort(x, dim=dim(axis), descending=bool(largest), stable=True)
    return [part.narrow(dim(axis), 0, k[0]) for part in ordered]


@operator("DFT", (1, 2), "wide", only(onesided=[0]))
def dft(x: Tensor, length: int | None = None, axis: int = -2, **settings: Any) -> Tensor:
    signal = x[..., 0] if x.shape[-1] == 1 else torch.view_as_complex(x.contiguous())
    transform = torch.fft.ifft if settings.get("inverse") else torch.fft.fft
    return torch.view_as_real(transform(signal, length, dim(axis) % x.ndim))
