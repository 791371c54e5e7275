"""The operators that the package `fusion` makes. They are not ONNX's."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from infer_cli.devices.cuda.operators.moving import reshape
from infer_cli.devices.cuda.operators.norms import normalized
from infer_cli.devices.cuda.operators.products import attend, dense, matmul
from infer_cli.devices.cuda.operators.stacks import Ints, aligned, dim, operator

_LOWEST_BIAS = -3e4  # Masks use -1e9, say. Two of these still add up to a finite float16.


@operator("Linear", precision="narrow")
def linear(x: Tensor, weights: Tensor, bias: Tensor, gelu: str = "") -> Tensor:
    return dense(x, weights[0], bias[0], gelu)


@operator("AxisNorm")
def axis_norm(x: Tensor, scale: Tensor, shift: Tensor, axis: int, epsilon: float) -> Tensor:
    """A layer norm along any one axis. `scale` and `shift` broadcast as in Mul and Add."""
    last = x.movedim(dim(axis), -1)
    size = last.shape[-1:]
    if max(scale.ndim, shift.ndim) <= x.ndim:
        weights = [w.movedim(dim(axis), -1) for w in aligned(scale, shift, x)[:2]]
        if all(w.shape[-1:] == size == (w.numel(),) and w.dtype == x.dtype for w in weights):
            return normalized(last, weights[0], weights[1], epsilon).movedim(-1, dim(axis))
    plain = F.layer_norm(last, size, eps=epsilon).movedim(-1, dim(axis))
    return torch.add(*aligned(torch.mul(*aligned(plain, scale)), shift))


@operator("DotProductAttention", tuple(range(5, 13)), "narrow")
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
    allowzero: int = 0,
) -> Tensor:
    """The keys come transposed. `numbers` are factors and divisors of the scores, in turn.

    `bias` is added to the scores, and then `mask`, while they have `inner_shape`.
    """
    given = [1.0 if number is None else float(np.ravel(number)[0]) for number in numbers]
    scale = math.prod(given[::2]) / math.prod(given[1::2])

    def with_additions(scores: Tensor) -> Tensor:
        if bias is not None:
            scores = torch.add(*aligned(scores, bias.clamp(min=_LOWEST_BIAS)))
        if inner_shape is not None and outer_shape is not None:
            scores = reshape(scores, [*inner_shape], allowzero)
            if mask is not None:
                scores = torch.add(*aligned(scores, mask.clamp(min=_LOWEST_BIAS)))
            scores = reshape(scores, [*outer_shape], allowzero)
        return scores

    is_usual = q.ndim in (4, 5) and q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    if is_usual and dim(axis) in (-1, q.ndim - 1) and scale > 0:
        if bias is None and inner_shape is None:
            return _attend_in_four_axes(q, k.mT, v, None, scale)
        shape = (1, *q.shape[1:-1], k.shape[-1])
        if (additions := with_additions(q.new_zeros(shape))).shape == shape:
            return _attend_in_four_axes(q, k.mT, v, additions, scale)
    mixed: Tensor = matmul(torch.softmax(with_additions(matmul(q * scale, k)), dim(axis)), v)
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
