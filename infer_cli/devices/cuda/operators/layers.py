"""Convolutions, pooling, matrix products, attention and normalisation."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from onnx import NodeProto
from torch import Tensor

from infer_cli.devices.cuda.operators.stacks import aligned, as_images, dim, only, operator, padded
from infer_cli.devices.lowering import Window, window


def dense(x: Tensor, weights: Tensor, bias: Tensor | None, gelu: str = "") -> Tensor:
    """cuBLAS adds the bias as it writes the product, and can apply the tanh form of GELU too.

    `gelu` is Gelu's attribute `approximate`, or empty for no activation.
    """
    rows = x.flatten(0, -2)
    if gelu and bias is not None and x.is_cuda and x.dtype == torch.float16:
        y = torch._addmm_activation(bias, rows, weights, use_gelu=True)  # Within 5e-4 of either.
    else:
        y = F.linear(rows, weights.T, bias)
        y = F.gelu(y, approximate=gelu) if gelu else y
    return y.view(*x.shape[:-1], y.shape[-1])


@operator("Conv", precision="narrow")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    group: int = 1,
    activation: str | None = None,
    **settings: Any,
) -> Tensor:
    """Convolve, with any residual and Relu or Gelu that `fuse_convolutions` has merged in."""
    images, kernel, shift = as_images(x), w[0], None if bias is None else bias[0]
    geometry = window(settings, images.shape[2:], kernel.shape[2:])
    pads = geometry.before
    if geometry.before != geometry.after:
        images, pads = padded(images, geometry.before, geometry.after), [0] * len(pads)
    spacing: Any = geometry.strides, pads, geometry.dilations, group
    shape = (*x.shape[:2], len(kernel), *geometry.outputs)
    gelu = settings.get("activation_approximate", "none") if activation == "Gelu" else ""
    is_usual = kernel.ndim == 4 and group == 1
    if activation == "Relu" and x.is_cuda and is_usual and shift is not None:
        if residual is None:
            return torch.cudnn_convolution_relu(images, kernel, shift, *spacing).view(shape)
        if residual.shape == shape:
            addends: Any = as_images(residual), 1.0, shift
            return torch.cudnn_convolution_add_relu(images, kernel, *addends, *spacing).view(shape)
    takes_patches = geometry.kernel == geometry.strides and not any(pads)
    if is_usual and takes_patches and geometry.dilations == [1, 1]:
        # cuDNN takes a second pass for the bias, and ten times as long for a ViT's patches.
        at_once, gelu = (gelu, "") if residual is None else ("", gelu)
        matrix = kernel.movedim(1, -1).flatten(1).T
        y = dense(_patches(images, geometry), matrix, shift, at_once).movedim(-1, 1)
    else:
        y = getattr(F, f"conv{kernel.ndim - 2}d")(images, kernel, shift, *spacing)
    y = y.view(shape) if residual is None else torch.add(*aligned(y.view(shape), residual))
    return y.relu_() if activation == "Relu" else F.gelu(y, approximate=gelu) if gelu else y


def _patches(images: Tensor, geometry: Window) -> Tensor:
    """Cut images into patches, shaped (images, rows, columns, values) with the channels last."""
    (rows, columns), (height, width) = geometry.outputs, geometry.kernel
    whole = images.movedim(1, -1)[:, : rows * height, : columns * width]
    return whole.reshape(len(images), rows, height, columns, -1).transpose(2, 3).flatten(3)


@operator("ConvTranspose", precision="narrow", objection=only(auto_pad=["NOTSET"], output_shape=[]))
def conv_transpose(x: Tensor, w: Tensor, bias: Tensor | None = None, **settings: Any) -> Tensor:
    rank = w.ndim - 3
    spacing = {"stride": settings.get("strides", 1), "dilation": settings.get("dilations", 1)}
    function = getattr(F, f"conv_transpose{rank}d")
    y = function(as_images(x), w[0], groups=settings.get("group", 1), **spacing)
    pads, extra = settings.get("pads", [0] * 2 * rank), settings.get("output_padding", [0] * rank)
    y = padded(y, [-pad for pad in pads[:rank]], [n - pad for n, pad in zip(extra, pads[rank:])])
    result: Tensor = y if bias is None else y + bias.view(1, -1, *[1] * rank)
    return result.reshape(*x.shape[:2], *result.shape[1:])


def _pooled(name: str, images: Tensor, geometry: Window, **options: Any) -> Tensor:
    pool: Callable[..., Tensor] = getattr(F, f"{name}_pool{images.ndim - 2}d")
    y = pool(images, geometry.kernel, geometry.strides, **options)
    return y[(slice(None), slice(None), *(slice(size) for size in geometry.outputs))]


@operator("MaxPool", objection=only())
def max_pool(x: Tensor, kernel_shape: list[int], **settings: Any) -> Tensor:
    images, geometry = as_images(x), window(settings, x.shape[3:], kernel_shape)
    images = images if x.is_floating_point() else images.float()  # A card pools no integers.
    pads, after = geometry.before, [a + b for a, b in zip(geometry.after, geometry.overhang)]
    if pads != after or any(2 * pad > side for pad, side in zip(pads, kernel_shape)):
        images, pads = padded(images, pads, after, value=-math.inf), [0] * len(pads)
    y = _pooled("max", images, geometry, padding=pads, dilation=geometry.dilations).to(x.dtype)
    return y.reshape(*x.shape[:2], *y.shape[1:])


@operator("AveragePool", objection=only(dilations=[[1], [1, 1], [1, 1, 1]]))
def average_pool(x: Tensor, kernel_shape: list[int], **settings: Any) -> Tensor:
    geometry = window(settings, x.shape[3:], kernel_shape)
    after = [a + b for a, b in zip(geometry.after, geometry.overhang)]
    y = _pooled("avg", padded(as_images(x), geometry.before, after), geometry)
    if any(geometry.before + after):  # Divide by the share of each window that counts.
        counted = float(settings.get("count_include_pad", 0))
        mask = padded(x.new_ones(1, 1, *x.shape[3:]), geometry.before, geometry.after, counted)
        y = y / _pooled("avg", padded(mask, [0] * len(after), geometry.overhang), geometry)
    return y.reshape(*x.shape[:2], *y.shape[1:])


operator("GlobalAveragePool")(lambda x: x.mean(tuple(range(3, x.ndim)), True))
operator("GlobalMaxPool")(lambda x: x.amax(tuple(range(3, x.ndim)), True))


@operator("MatMul", precision="narrow")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if len(b) == 1 and b.ndim <= 3:
        return a @ b[0]
    y = torch.matmul(*aligned(a[:, None] if a.ndim == 2 else a, b[..., None] if b.ndim == 2 else b))
    y = y.squeeze(-2) if a.ndim == 2 else y
    return y.squeeze(-1) if b.ndim == 2 else y


@operator("Gemm", precision="narrow")
def gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **settings: Any) -> Tensor:
    a = a.mT if settings.get("transA") and a.ndim > 2 else a
    b = b.mT if settings.get("transB") else b
    alpha, beta = settings.get("alpha", 1), settings.get("beta", 1)
    if alpha == beta == len(b) == 1 and c is not None and c.shape == (1, b.shape[2]):
        return F.linear(a, b[0].T, c[0])
    y = matmul(a, b) if alpha == 1 else alpha * matmul(a, b)
    return y if c is None or not beta else torch.add(*aligned(y, c), alpha=beta)


@operator("Einsum", precision="narrow")
def einsum(*stacks: Tensor, equation: str) -> Tensor:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in terms if letter.isalpha() and terms.count(letter) == 1)
        result = "".join(["...", *once] if "..." in terms else once)
    spare = next(letter for letter in "ZYXWVUTSRQzyxwvutsrq" if letter not in equation)
    return torch.einsum(f"{spare}{terms.replace(',', ',' + spare)}->{spare}{result}", *stacks)


def _attention_objection(node: NodeProto) -> str | None:
    plain = only(is_causal=[0], softcap=[0], left_window_size=[-1], right_window_size=[-1])
    return "it has a cache" if any(node.input[4:]) else plain(node)


@operator("Attention", precision="narrow", objection=_attention_objection)
def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *unused: None, **settings: Any
) -> Tensor:
    count, joined = max(len(x) for x in (q, k, v, mask) if x is not None), q.ndim == 4
    if joined:  # The heads lie side by side in the last axis.
        heads = settings["q_num_heads"], *[settings["kv_num_heads"]] * 2
        q, k, v = (torch.unflatten(x, 3, (n, -1)).transpose(2, 3) for x, n in zip((q, k, v), heads))
    if mask is not None:
        mask = aligned(mask, q)[0].expand(count, q.shape[1], -1, -1, -1).flatten(0, 1)
    q, k, v = (x.expand(count, *x.shape[1:]).flatten(0, 1) for x in (q, k, v))
    scale, grouped = settings.get("scale"), q.shape[1] != k.shape[1]
    y = F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=grouped)
    return torch.unflatten(y.transpose(1, 2).flatten(2) if joined else y, 0, (count, -1))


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


@operator("LayerNormalization", objection=only())
def layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor | None = None, axis: int = -1, **settings: Any
) -> Tensor:
    shape, epsilon = x.shape[dim(axis) :], settings.get("epsilon", 1e-5)
    fits = (w is not None and w.shape == (1, *shape) and w.dtype == x.dtype for w in (gamma, beta))
    if beta is not None and all(fits):
        return F.layer_norm(x, shape, gamma[0], beta[0], epsilon)
    y = torch.mul(*aligned(F.layer_norm(x, shape, eps=epsilon), gamma))
    return y if beta is None else torch.add(*aligned(y, beta))


@operator("LRN", precision="wide")
def lrn(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    squares = F.pad(x.square().movedim(2, -1), [(size - 1) // 2, size // 2])
    return x * (bias + alpha * squares.unfold(-1, size, 1).mean(-1).movedim(-1, 2)).pow(-beta)
