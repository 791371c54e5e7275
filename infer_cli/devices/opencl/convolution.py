"""Convolution and pooling, on feature maps that are stored channels last."""

from typing import NamedTuple

import numpy as np

from infer_cli.devices.lowering import Window
from infer_cli.devices.opencl.arithmetic import Function
from infer_cli.devices.opencl.executors import Executor, Launch, require, require_floats
from infer_cli.devices.opencl.hardware import FUNCTION_CODES, Hardware
from infer_cli.devices.opencl.tensors import CHANNELS_LAST, Tensor
from infer_cli.errors import DeviceError
from infer_cli.support.arrays import Array

_OUT_OF_BOUNDS = 1 << 29  # A tap at this offset lies outside every image, and so reads zero.


class Tile(NamedTuple):
    """The block of results that one work-group computes. convolve.cl explains the sizes."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int
    speed: float  # Throughput relative to the other tiles, on a GPU that has enough work.

    @property
    def group_size(self) -> int:
        return self.rows * self.columns // (self.item_rows * self.item_columns)

    @property
    def local_bytes(self) -> int:
        return 4 * self.depth * (self.rows + 4 + self.columns)

    def count_to_cover(self, pixels: int, channels: int) -> int:
        return -(-pixels // self.rows) * -(-channels // self.columns)


TILES = [
    Tile(128, 64, 16, 8, 4, 1.0),
    Tile(64, 64, 16, 4, 4, 0.8),
    Tile(32, 32, 8, 4, 4, 0.3),
    Tile(16, 16, 4, 4, 4, 0.1),
    Tile(4, 4, 4, 4, 4, 0.001),
]
_SMALL_DEVICE_UNITS = 16  # A board's GPU has too few registers for 32 sums in each work-item.


def _candidate_tiles(hardware: Hardware, pixels: int, channels: int, groups: int) -> list[Tile]:
    """Return the tiles that fit the device, the likely fastest first."""

    def cost(tile: Tile) -> float:
        waves = -(-tile.count_to_cover(pixels, channels) * groups // hardware.compute_units)
        return waves * tile.rows * tile.columns / tile.speed

    fitting = [
        tile
        for tile in TILES
        if tile.group_size <= hardware.max_group_size and tile.local_bytes <= hardware.local_bytes
        if tile.item_rows == 4 or hardware.compute_units > _SMALL_DEVICE_UNITS
    ]
    # A CPU's compiler is slow, and gains little from a choice.
    return sorted(fitting, key=cost) if hardware.is_gpu else [t for t in fitting if t.rows <= 32]


def _validate(x: Tensor, out: Tensor, window: Window, residual: Tensor | None = None) -> None:
    require_floats(x, out, residual)
    for tensor in filter(None, (x, out, residual)):
        require(len(tensor.shape) == 4 and tensor.is_dense(CHANNELS_LAST), "it takes dense NHWC")
    fits = (out.shape[0], *out.shape[2:]) == (x.shape[0], *window.outputs)
    same_shape = residual is None or residual.shape == out.shape
    require(fits and same_shape, f"the result does not fit {list(out.shape)}")


def _pack_window(x: Tensor, out: Tensor, window: Window) -> Array:
    """Pack the struct `Window` of windows.cl."""
    sizes = (*x.shape[2:], x.shape[1], *out.shape[2:], out.shape[1])
    steps = (*window.kernel, *window.strides, *window.dilations, *window.before, *window.after)
    return np.array([*sizes, *steps], np.int32)


def pool(how: str, x: Tensor, out: Tensor, window: Window, count_pads: bool = False) -> Executor:
    """Configure a pooling. `how` is MAX, or ADD for the mean."""
    _validate(x, out, window)
    require(out.shape[1] == x.shape[1], "the result has other channels")
    arguments = [out, x, _pack_window(x, out, window), out.size, FUNCTION_CODES[how], count_pads]
    return Executor(Launch("pool", x.hardware.kernel("windows", "pool"), arguments, out.size))


def convolution(
    x: Tensor,
    weights: Array,
    bias: Array,
    out: Tensor,
    window: Window,
    residual: Tensor | None = None,
    activation: Function = Function(),  # noqa: B008
) -> Executor:
    """Configure `out = activation(x * weights + bias + residual)`. The shapes imply the groups."""
    _validate(x, out, window, residual)
    hardware, (outputs, inputs, *kernel_shape) = x.hardware, weights.shape
    groups, channels = x.shape[1] // inputs, x.shape[1]
    fits = groups and channels % inputs == outputs % groups == 0 and kernel_shape == window.kernel
    fits = fits and (outputs,) == bias.shape == out.shape[1:2]
    require(fits, f"the weights {weights.shape} do not fit")
    packed_window = _pack_window(x, out, window)

    def upload(values: Array) -> Tensor:
        dtype = np.int32 if values.dtype.kind == "i" else np.float32
        return Tensor.from_array(hardware, np.array(values, dtype, order="C"))

    if inputs == 1 and groups > 1:
        tensors = [out, x, upload(weights[:, 0].transpose(1, 2, 0)), upload(bias), residual or x]
        arguments = [*tensors, packed_window, out.size, bool(residual), *activation.arguments]
        kernel = hardware.kernel("windows", "depthwise")
        return Executor(Launch("depthwise", kernel, arguments, out.size))

    pixels, group_outputs, width = out.size // outputs, outputs // groups, 1 if inputs % 4 else 4
    vectors = {"WIDTH": width, "VECTOR_STORES": int(group_outputs % 4 == 0)}
    for tile in _candidate_tiles(hardware, pixels, group_outputs, groups):
        defines = {name.upper(): size for name, size in zip(Tile._fields[:5], tile)} | vectors
        kernel = hardware.kernel("convolve", "convolve", ACTIVATION=activation.name, **defines)
        if hardware.group_limit(kernel) >= tile.group_size:
            break
    else:
        raise DeviceError(f"{hardware.name} has too little local memory to convolve", "unsupported")

    # Each group's weights become a matrix of terms x outputs, padded to whole tiles.
    terms = weights[0].size
    pad_terms, pad_outputs = -terms % tile.depth, -group_outputs % tile.columns
    matrix = weights.reshape(groups, group_outputs, inputs, -1).transpose(0, 3, 2, 1)
    matrix = np.pad(matrix.reshape(groups, terms, -1), [(0, 0), (0, pad_terms), (0, pad_outputs)])
    bias = np.pad(bias.reshape(groups, group_outputs), [(0, 0), (0, pad_outputs)])
    down, across, channel = np.indices((*kernel_shape, inputs // width)).reshape(3, -1)
    down, across = down * window.dilations[0], across * window.dilations[1]
    offsets = (down * x.shape[3] + across) * channels + channel * width
    taps = np.stack([offsets, down, across, down], 1)  # The last column only fills the int4.
    taps = np.pad(taps, [(0, pad_terms // width), (0, 0)], constant_values=_OUT_OF_BOUNDS)
    shape = [*packed_window[:6], *window.strides, *window.before, pixels, inputs, group_outputs]
    packed_shape = np.array([*shape, *matrix.shape[1:], bool(residual)], np.int32)
    tensors = [out, x, upload(matrix), upload(bias), residual or x, upload(taps)]
    arguments = [*tensors, packed_shape, *activation.arguments[1:]]
    items = tile.count_to_cover(pixels, group_outputs) * tile.group_size
    label = "convolve {}x{}, tile {}x{}".format(*kernel_shape, tile.rows, tile.columns)
    return Executor(Launch(label, kernel, arguments, items, tile.group_size, groups))
