"""Resizing and rearranging patches"""

from typing import Any, NamedTuple

import numpy as np

from infer_cli.formats.mindir import table
from infer_cli.formats.mindir.builder import Builder, static_size
from infer_cli.formats.mindir.operators import windows
from infer_cli.formats.mindir.operators.windows import Sliding, onnx_pads, pad_same, spatial
from infer_cli.formats.mindir.table import Ints, PadMode, converts, require, size_items
from infer_cli.formats.tape import Value
from infer_cli.support.arrays import Array


def _resize(tape: Builder, x: Value, size: Any, mode: str, grid: str, **more: Any) -> Value:
    sizes = (*tape.sizes(x)[:2], *size_items(tape, size))
    settings = {"mode": mode, "coordinate_transformation_mode": grid, **more}
    result = tape.op("Resize", x, None, None, tape.vector(sizes), **settings)
    result.shape = tuple(n if isinstance(n, int) else None for n in sizes)
    return result


class Target(NamedTuple):
    """The size to resize to, and how its pixels line up with the input's."""

    size: Any
    align_corners: bool = False
    half_pixel_centers: bool = False

    def grid(self) -> str:
        """Return ONNX's `coordinate_transformation_mode` for MindSpore's two flags."""
        if self.align_corners:
            require("half_pixel_centers with align_corners", self.half_pixel_centers, False)
            return "align_corners"
        return "half_pixel" if self.half_pixel_centers else "asymmetric"


@converts("ResizeBilinearV2", "ResizeBilinear")
def bilinear(tape: Builder, x: Value, target: Target) -> Value:
    return _resize(tape, x, target.size, "linear", target.grid())


@converts("ResizeBicubic")
def bicubic(tape: Builder, x: Value, target: Target) -> Value:
    grid = target.grid()
    for axis, wanted in enumerate(table.to_python(size_items(tape, target.size)), 2):
        weights = _cubic_weights(static_size(x, axis), wanted, grid)
        x = tape.swap(tape.op("MatMul", tape.swap(x, axis, -1), weights.astype(x.dtype)), axis, -1)
    return x


def _positions(old: int, new: int, grid: str) -> Array:
    """Return where each of `new` pixels lies among `old` ones, in float32 as MindSpore has it."""
    shrink = 1 if table.bounded("size", new) > 1 and grid == "align_corners" else 0
    scale = np.float32(old - shrink) / np.float32(new - shrink)
    return (np.arange(new, dtype=np.float32) + (0.5 if grid == "half_pixel" else 0)) * scale


def _cubic_weights(old: int, new: int, grid: str) -> Array:
    """Return the matrix of TensorFlow's bicubic resize, whose positions snap to 1/1024."""
    offset, a = (0.5, -0.5) if grid == "half_pixel" else (0, -0.75)  # `a` is that of Keys' kernel.
    centres = _positions(old, new, grid) - offset
    taps = np.floor(centres).astype(np.int64) + np.arange(-1, 3)[:, None]
    t = np.abs(np.rint(centres * 1024) / 1024 - taps)
    inner, outer = ((a + 2) * t - (a + 3)) * t * t + 1, ((t - 5) * t + 8) * t * a - 4 * a
    kernel = np.where(t <= 1, inner, outer)
    if grid == "half_pixel":
        kernel *= (taps >= 0) & (taps < old)
    weights = np.zeros((old, new))
    np.add.at(weights, (taps.clip(0, old - 1), np.arange(new)), kernel / kernel.sum(0))
    return weights


@converts("ResizeNearestNeighbor", "ResizeNearestNeighborV2")
def nearest(tape: Builder, x: Value, target: Target, format: str = "NCHW") -> Value:
    require("format", format, "NCHW")
    grid = target.grid()
    sizes = size_items(tape, target.size)
    if None in x.dims[2:] or not all(isinstance(n, int) for n in sizes):
        rounding = "floor" if grid == "asymmetric" else "round_prefer_ceil"
        return _resize(tape, x, sizes, "nearest", grid, nearest_mode=rounding)
    # MindSpore multiplies where onnxruntime divides, and in float32 that can pick another pixel.
    for axis, wanted in enumerate(table.to_python(sizes), 2):
        position = _positions(static_size(x, axis), wanted, grid)
        source = np.floor(position + 0.5 if target.align_corners else position).astype(np.int64)
        x = tape.op("Gather", x, source.clip(max=static_size(x, axis) - 1), axis=axis)
    return x


def _new_size(x: Value, output_size: Any, scales: Any) -> Any:
    if output_size is not None:
        return output_size
    sizes = [static_size(x, axis) * scale for axis, scale in enumerate(table.to_python(scales), 2)]
    if any(size != int(size) for size in sizes):
        raise table.unsupported("scales", scales)
    return tuple(map(int, sizes))


@converts("UpsampleNearest1D", "UpsampleNearest2D", "UpsampleNearest3D")
def upsample_nearest(tape: Builder, x: Value, output_size: Any, scales: Any = None) -> Value:
    return nearest(tape, x, Target(_new_size(x, output_size, scales)))


@converts("UpsampleLinear1D", "UpsampleBilinear2D", mode="linear")
@converts("UpsampleBicubic2D", mode="cubic")
def upsample(
    tape: Builder,
    mode: str,
    x: Value,
    output_size: Any,
    scales: Any = None,
    align_corners: bool = False,
) -> Value:
    grid = "align_corners" if align_corners else "half_pixel"
    return _resize(tape, x, _new_size(x, output_size, scales), mode, grid)


@converts("SpaceToDepth", "DepthToSpace")
def move_blocks(
    tape: Builder, primitive: str, x: Value, block_size: int, format: str = "NCHW"
) -> Value:
    require("format", format, "NCHW")
    return tape.op(primitive, x, blocksize=max(block_size, 1))


def _patches(tape: Builder, x: Value, window: Sliding) -> Value:
    """Return patches as (batch, channels, kernel row, output row, kernel column, output column)."""
    pads = window.pads or pad_same(tape, x, window, None)[1]["pads"]
    x = windows.pad_spatial(tape, x, pads) if any(pads) else x
    for axis, size, stride, gap in zip((2, 4), window.kernel, window.strides, window.dilation):
        starts = np.arange(0, static_size(x, axis) - (size - 1) * gap, stride)
        x = tape.op("Gather", x, np.arange(size)[:, None] * gap + starts, axis=axis)
    return x


@converts("Im2Col")
def im2col(
    tape: Builder,
    x: Value,
    ksizes: Ints,
    strides: Ints = (1,),
    dilations: Ints = (1,),
    pads: Ints = (0,),
    padding_mode: str = "CALCULATED",
) -> Value:
    require("padding_mode", padding_mode, "CALCULATED")
    kernel, steps = spatial("ksizes", ksizes, 2), spatial("strides", strides, 2)
    pads = onnx_pads("pads", pads, 2) if len(pads) == 4 else spatial("pads", pads, 2, least=0) * 2
    patches = _patches(tape, x, Sliding(kernel, steps, pads, spatial("dilations", dilations, 2)))
    return tape.reshape(tape.permute(patches, [0, 1, 2, 4, 3, 5]), 0, 0, kernel[0] * kernel[1], -1)


@converts("Im2ColExt")
def im2col_ext(
    tape: Builder, x: Value, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Value:
    columns = im2col(tape, x, kernel_size, stride, dilation, padding)
    return tape.reshape(columns, 0, -1, static_size(columns, 3))


@converts("ExtractImagePatches")
def extract_patches(
    tape: Builder, x: Value, ksizes: Ints, strides: Ints, rates: Ints, padding: PadMode = "valid"
) -> Value:
    kernel, steps, gaps = (spatial("a size", sizes, 2) for sizes in (ksizes, strides, rates))
    window = Sliding(kernel, steps, onnx_pads("padding", (0,), 2, padding), gaps)
    patches = tape.permute(_patches(tape, x, window), [0, 2, 4, 1, 3, 5])
    return tape.reshape(patches, 0, -1, static_size(patches, 4), static_size(patches, 5))
