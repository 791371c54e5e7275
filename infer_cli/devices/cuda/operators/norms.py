"""The operators that normalise."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from infer_cli.devices.cuda import kernels
from infer_cli.devices.cuda.operators.stacks import aligned, dim, only, operator


def _per_channel(x: Tensor, values: Tensor) -> Tensor:
    return values.view(len(values), 1, -1, *[1] * (x.ndim - 3))


@operator("BatchNormalization", objection=only(training_mode=[0]))
def batch_norm(x: Tensor, *weights: Tensor, epsilon: float = 1e-5, **unused: Any) -> Tensor:
    gamma, beta, mean, variance = (_per_channel(x, weight.float()) for weight in weights)
    scale = gamma * torch.rsqrt(variance + epsilon)
    return torch.addcmul((beta - mean * scale).to(x.dtype), x, scale.to(x.dtype))


@operator("InstanceNormalization")
def instance_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float = 1e-5) -> Tensor:
    y = F.layer_norm(x, x.shape[3:], eps=epsilon)
    return y * _per_channel(x, gamma) + _per_channel(x, beta)


@operator("GroupNormalization")
def group_norm(x: Tensor, gamma: Tensor, beta: Tensor, num_groups: int, **settings: Any) -> Tensor:
    y = F.group_norm(x.flatten(0, 1), num_groups, eps=settings.get("epsilon", 1e-5)).view_as(x)
    return y * _per_channel(x, gamma) + _per_channel(x, beta)


@operator("RMSNormalization")
def rms_norm(x: Tensor, gamma: Tensor, axis: int = -1, **settings: Any) -> Tensor:
    y = F.rms_norm(x.float(), x.shape[dim(axis) :], eps=settings.get("epsilon", 1e-5))
    return torch.mul(*aligned(y.to(x.dtype), gamma))


def last_axis_norm(x: Tensor, scale: Tensor, shift: Tensor, epsilon: float) -> Tensor:
    """A layer norm along the last axis. `scale` and `shift` have a value for each place in it."""
    if kernels.can_read(x):
        return kernels.layer_norm(x, scale, shift, epsilon)
    return F.layer_norm(x, x.shape[-1:], scale.flatten(), shift.flatten(), epsilon)


@operator("LayerNormalization", objection=only())
def layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor | None = None, axis: int = -1, **settings: Any
) -> Tensor:
    shape, epsilon = x.shape[dim(axis) :], settings.get("epsilon", 1e-5)
    fits = (w is not None and w.shape == (1, *shape) and w.dtype == x.dtype for w in (gamma, beta))
    if beta is not None and all(fits):
        return last_axis_norm(x.flatten(dim(axis)), gamma, beta, epsilon).view(x.shape)
    y = torch.mul(*aligned(F.layer_norm(x, shape, eps=epsilon), gamma))
    return y if beta is None else torch.add(*aligned(y, beta))


@operator("LRN", precision="wide")
def lrn(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    squares = F.pad(x.square().movedim(2, -1), [(size - 1) // 2, size // 2])
    return x * (bias + alpha * squares.unfold(-1, size, 1).mean(-1).movedim(-1, 2)).pow(-beta)
