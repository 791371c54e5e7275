"""The operators that move a window over their input: convolutions and pooling."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from infer_cli.devices.cuda import kernels
from infer_cli.devices.cuda.operators.products import dense
from infer_cli.devices.cuda.operators.stacks import aligned, as_images, only, operator, padded
from infer_cli.devices.lowering import Window, window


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
    shape = (*x.shape[:2], len(kernel), *geometry.outputs)
    gelu = settings.get("activation_approximate", "none") if activation == "Gelu" else ""
    is_usual = kernel.ndim == 4 and group == 1
    if activation == "Relu" and x.is_cuda and is_usual and shift is not None:
        if residual is None:
            images, spacing = _evenly_padded(images, geometry, group)
            return torch.cudnn_convolution_relu(images, kernel, shift, *spacing).view(shape)
        if residual.shape == shape:
            images, spacing = _evenly_padded(images, geometry, group)
            addends: Any = as_images(residual), 1.0, shift
            return torch.cudnn_convolution_add_relu(images, kernel, *addends, *spacing).view(shape)
    takes_patches = geometry.kernel == geometry.strides and geometry.dilations == [1, 1]
    if is_usual and takes_patches and not any(geometry.before + geometry.after):
        # cuDNN takes a second pass for the bias, and ten times as long for a ViT's patches.
        at_once, gelu = (gelu, "") if residual is None else ("", gelu)
        matrix = kernel.movedim(1, -1).flatten(1).T
        y = dense(_patches(images, geometry), matrix, shift, at_once).movedim(-1, 1)
    elif group == len(kernel) == images.shape[1] and _suits_our_kernels(images, geometry):
        # Our kernel trusts these sizes, so weights of any other must fail here.
        shift = kernel.new_zeros(group) if shift is None else shift.reshape(group)
        taps = kernel.reshape(group, *geometry.kernel).movedim(0, -1)
        y = kernels.depthwise(images.movedim(1, -1), taps, shift, geometry).movedim(-1, 1)
    else:
        images, spacing = _evenly_padded(images, geometry, group)
        y = getattr(F, f"conv{kernel.ndim - 2}d")(images, kernel, shift, *spacing)
    y = y.view(shape) if residual is None else torch.add(*aligned(y.view(shape), residual))
    if activation == "Relu":
        return y.relu_()
    return F.gelu(y, approximate=gelu) if gelu else y


def _suits_our_kernels(images: Tensor, geometry: Window) -> bool:
    return kernels.can_slide(geometry) and kernels.can_read(images.movedim(1, -1))


def _evenly_padded(images: Tensor, geometry: Window, group: int) -> tuple[Tensor, Any]:
    """Return the images and the last four arguments for PyTorch, which pads both ends alike."""
    pads = geometry.before
    if geometry.before != geometry.after:
        images, pads = padded(images, geometry.before, geometry.after), [0] * len(pads)
    return images, (geometry.strides, pads, geometry.dilations, group)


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
    if _suits_our_kernels(images, geometry):
        y = kernels.max_pool(images.movedim(1, -1), geometry).movedim(-1, 1)
        return y.view(*x.shape[:2], *y.shape[1:])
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
