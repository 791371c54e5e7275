"""Resizing and rearranging patches"""

from typing import Any

import numpy as np

from infer_cli.formats.mindir.builder import Builder, require, side, static, unsupported
from infer_cli.formats.mindir.operators.shapes import entries
from infer_cli.formats.mindir.operators.windows import onnx_pads, same_padding, spatial
from infer_cli.formats.mindir.table import Ints, PadMode, converts, plain
from infer_cli.formats.tape import Value, ints
from infer_cli.support.arrays import Array


def _resize(tape: Builder, x: Value, size: Any, mode: str, grid: str, **more: Any) -> Value:
    sizes = (*tape.sizes(x)[:2], *entries(tape, size))
    settings = {"mode": mode, "coordinate_transformation_mode": grid, **more}
    result = tape.op("Resize", x, None, None, tape.vector(sizes), **settings)
    result.shape = tuple(n if isinstance(n, int) else None for n in sizes)
    return result


def _grid(align_corners: bool, half_pixel_centers: bool) -> str:
    require("half_pixel_centers with align_corners", align_corners and half_pixel_centers, False)
    return (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )


@converts("ResizeBilinearV2", "ResizeBilinear")
def bilinear(
    tape: Builder,
    x: Value,
    size: Any,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    return _resize(tape, x, size, "linear", _grid(align_corners, half_pixel_centers))


@converts("ResizeBicubic")
def bicubic(
    tape: Builder,
    x: Value,
    size: Any,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    _grid(align_corners, half_pixel_centers)
    for axis, wanted in enumerate(plain(entries(tape, size)), 2):
        weights = _cubic_weights(static(x, axis), wanted, align_corners, half_pixel_centers)
        x = tape.swap(tape.op("MatMul", tape.swap(x, axis, -1), weights.astype(x.dtype)), axis, -1)
    return x


def _positions(have: int, wanted: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Where in the source each output pixel lies, in float32 as MindSpore has it."""
    corners = side("size", wanted) > 1 and align_corners
    scale = np.float32(have - corners) / np.float32(wanted - corners)
    positions: Array = (np.arange(wanted, dtype=np.float32) + 0.5 * half_pixel_centers) * scale
    return positions


def _cubic_weights(have: int, wanted: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """TensorFlow's: positions snap to 1/1024, and half-pixel centres bring another kernel."""
    centres = _positions(have, wanted, align_corners, half_pixel_centers) - 0.5 * half_pixel_centers
    taps = np.floor(centres).astype(np.int64) + np.arange(-1, 3)[:, None]
    t, a = np.abs(np.rint(centres * 1024) / 1024 - taps), -0.5 if half_pixel_centers else -0.75
    kernel = np.where(
        t <= 1, ((a + 2) * t - (a + 3)) * t * t + 1, ((t - 5) * t + 8) * t * a - 4 * a
    )
    if half_pixel_centers:
        kernel *= (taps >= 0) & (taps < have)
    weights = np.zeros((have, wanted))
    np.add.at(weights, (taps.clip(0, have - 1), np.arange(wanted)), kernel / kernel.sum(0))
    return weights


@converts("ResizeNearestNeighbor", "ResizeNearestNeighborV2")
def nearest(
    tape: Builder,
    x: Value,
    size: Any,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
    format: str = "NCHW",
) -> Value:
    require("format", format, "NCHW")
    grid = _grid(align_corners, half_pixel_centers)
    sizes = entries(tape, size)
    if None in x.dims[2:] or not all(isinstance(n, int) for n in sizes):
        rounding = "floor" if grid == "asymmetric" else "round_prefer_ceil"
        return _resize(tape, x, sizes, "nearest", grid, nearest_mode=rounding)
    # MindSpore multiplies where onnxruntime divides, and in float32 that can pick another pixel.
    for axis, wanted in enumerate(plain(sizes), 2):
        position = _positions(have := static(x, axis), wanted, align_corners, half_pixel_centers)
        source = np.floor(position + 0.5 * align_corners).astype(np.int64)
        x = tape.op("Gather", x, source.clip(max=have - 1), axis=axis)
    return x


def _scaled(x: Value, output_size: Any, scales: Any) -> Any:
    if output_size is not None:
        return output_size
    sizes = [static(x, axis) * scale for axis, scale in enumerate(plain(scales), 2)]
    if any(size != int(size) for size in sizes):
        raise unsupported("scales", scales)
    return tuple(map(int, sizes))


@converts("UpsampleNearest1D", "UpsampleNearest2D", "UpsampleNearest3D")
def upsample_nearest(tape: Builder, x: Value, output_size: Any, scales: Any = None) -> Value:
    return nearest(tape, x, _scaled(x, output_size, scales))


@converts("UpsampleLinear1D", "UpsampleBilinear2D")
def upsample_linear(
    tape: Builder, x: Value, output_size: Any, scales: Any = None, align_corners: bool = False
) -> Value:
    return bilinear(tape, x, _scaled(x, output_size, scales), align_corners, not align_corners)


@converts("UpsampleBicubic2D")
def upsample_bicubic(
    tape: Builder, x: Value, output_size: Any, scales: Any = None, align_corners: bool = False
) -> Value:
    grid = _grid(align_corners, not align_corners)
    return _resize(tape, x, _scaled(x, output_size, scales), "cubic", grid)


@converts("SpaceToDepth")
def space_to_depth(tape: Builder, x: Value, block_size: int, format: str = "NCHW") -> Value:
    require("format", format, "NCHW")
    return tape.op("SpaceToDepth", x, blocksize=max(block_size, 1))


@converts("DepthToSpace")
def depth_to_space(tape: Builder, x: Value, block_size: int, format: str = "NCHW") -> Value:
    require("format", format, "NCHW")
    return tape.op("DepthToSpace", x, blocksize=max(block_size, 1))


def _patches(tape: Builder, x: Value, kernel: Ints, strides: Ints, gaps: Ints, pads: Ints) -> Value:
    """As (batch, channels, kernel rows, output rows, kernel columns, output columns)."""
    x = tape.op("Pad", x, ints(0, 0, *pads[:2], 0, 0, *pads[2:])) if any(pads) else x
    for axis, size, stride, gap in zip((2, 4), kernel, strides, gaps):
        starts = np.arange(0, static(x, axis) - (size - 1) * gap, stride)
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
    padding = (
        onnx_pads("pads", pads, 2) if len(pads) == 4 else spatial("pads", pads, 2, least=0) * 2
    )
    patches = _patches(tape, x, kernel, steps, spatial("dilations", dilations, 2), padding)
    return tape.reshape(tape.permute(patches, [0, 1, 2, 4, 3, 5]), 0, 0, kernel[0] * kernel[1], -1)


@converts("Im2ColExt")
def im2col_ext(
    tape: Builder, x: Value, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Value:
    columns = im2col(tape, x, kernel_size, stride, dilation, padding)
    return tape.reshape(columns, 0, -1, static(columns, 3))


@converts("ExtractImagePatches")
def extract_patches(
    tape: Builder, x: Value, ksizes: Ints, strides: Ints, rates: Ints, padding: PadMode = "valid"
) -> Value:
    kernel, steps, gaps = (spatial("a size", sizes, 2) for sizes in (ksizes, strides, rates))
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, gaps))
    pads = same_padding(tape, x, spans, steps, None)[1]["pads"] if padding == "same" else (0,) * 4
    patches = tape.permute(_patches(tape, x, kernel, steps, gaps, pads), [0, 2, 4, 1, 3, 5])
    return tape.reshape(patches, 0, -1, static(patches, 4), static(patches, 5))
