"""The operators that the package `fusion` makes. They are not ONNX's."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from infer_cli.devices.cuda.operators.moving import reshape
from infer_cli.devices.cuda.operators.norms import last_axis_norm
from infer_cli.devices.cuda.operators.products import attend, dense, matmul
from infer_cli.devices.cuda.operators.stacks import Ints, aligned, dim, operator

_LOWEST_BIAS = -3e4  # Masks use -1e9, say. Two of these still add up to a finite float16.


@operator("Linear", precision="narrow")
def linear(x: Tensor, weights: Tensor, bias: Tensor, gelu: str = "") -> Tensor:
    return dense(x, weights[0], bias[0], gelu)


@operator("AxisNorm")
def axis_norm(
    x: Tensor, scale: Tensor | None, shift: Tensor | None, axis: int, epsilon: float
) -> Tensor:
    """A layer norm along any one axis. `scale` and `shift` broadcast as in Mul and Add."""
    last = x.movedim(dim(axis), -1)
    size = last.shape[-1:]

    def as_row(weights: Tensor | None, default: float) -> Tensor | None:
        """Return None unless there is a weight for each place along the axis."""
        if weights is None:
            return x.new_full(size, default)
        if weights.ndim > x.ndim or weights.dtype != x.dtype:
            return None
        row = aligned(weights, x)[0].movedim(dim(axis), -1)
        return row if row.shape[-1:] == size == (row.numel(),) else None

    gamma, beta = as_row(scale, 1), as_row(shift, 0)
    if gamma is not None and beta is not None:
        return last_axis_norm(last, gamma, beta, epsilon).movedim(-1, dim(axis))
    y = F.layer_norm(last, size, eps=epsilon).movedim(-1, dim(axis))
    y = y if scale is None else torch.mul(*aligned(y, scale))
    return y if shift is None else torch.add(*aligned(y, shift))


@operator("DotProductAttention", tuple(range(5, 13)), "narrow", addends=(3, 4))
def dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    inner_shape: Ints,
    outer_shape: Ints,
    *numbers: Any,
    axis: int,
    is_guarded: int,
    allowzero: int = 0,
) -> Tensor:
    """The keys come transposed. `numbers` are factors and divisors of the scores, in turn.

    `bias` is added to the scores, and then `mask`, while they have `inner_shape`. If it
    `is_guarded`, a query for which these rule out every key gives zeros.
    """
    given = [1.0 if number is None else float(np.ravel(number)[0]) for number in numbers]
    scale = math.prod(given[::2]) / math.prod(given[1::2])

    def with_additions(scores: Tensor, lowest: float = _LOWEST_BIAS) -> Tensor:
        if bias is not None:
            scores = torch.add(*aligned(scores, bias.clamp(min=lowest)))
        if inner_shape is not None and outer_shape is not None:
            scores = reshape(scores, [*inner_shape], allowzero)
            if mask is not None:
                scores = torch.add(*aligned(scores, mask.clamp(min=lowest)))
            scores = reshape(scores, [*outer_shape], allowzero)
        return scores

    is_usual = q.ndim in (4, 5) and q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    if is_usual and dim(axis) in (-1, q.ndim - 1) and scale > 0:
        if bias is None and inner_shape is None:
            return _attend_in_four_axes(q, k.mT, v, None, scale)
        zeros = q.new_zeros((1, *q.shape[1:-1], k.shape[-1]))
        if (additions := with_additions(zeros)).shape == zeros.shape:
            y = _attend_in_four_axes(q, k.mT, v, additions, scale)
            if not is_guarded:
                return y
            return y.masked_fill(with_additions(zeros, -math.inf).isneginf().all(-1, True), 0)
    scores = with_additions(matmul(q * scale, k), -math.inf if is_guarded else _LOWEST_BIAS)
    weights = torch.softmax(scores, dim(axis))
    mixed: Tensor = matmul(weights.nan_to_num() if is_guarded else weights, v)
    return mixed


def _attend_in_four_axes(
    q: Tensor, k: Tensor, v: Tensor, additions: Tensor | None, scale: float
) -> Tensor:
    """PyTorch's quick kernels take four axes, of which the last is contiguous."""
    shape = (*q.shape[:-1], v.shape[-1])
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
    if q.ndim == 5:
        # With additions, the graph's batch joins the heads, so that all of the stack shares them.
        first = 0 if additions is None else 1
        q, k, v = (x.flatten(first, first + 1) for x in (q, k, v))
        additions = None if additions is None else additions.flatten(1, 2)
    return attend(q, k, v, additions, scale=scale).view(shape)
