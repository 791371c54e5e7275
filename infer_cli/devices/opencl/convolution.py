"""Convolution and pooling, on feature maps that lie channels last."""

from typing import NamedTuple

import numpy as np

from infer_cli.devices.lowering import Window
from infer_cli.devices.opencl.elementwise import Function
from infer_cli.devices.opencl.executors import (
    Configured,
    Launch,
    configured,
    require,
    require_floats,
)
from infer_cli.devices.opencl.hardware import Hardware
from infer_cli.devices.opencl.tensors import CHANNELS_LAST, Tensor
from infer_cli.errors import DeviceError
from infer_cli.support.arrays import Array

_NOWHERE = 1 << 29


class Tile(NamedTuple):
    """As convolve.cl names them."""

    rows: int
    columns: int
    depth: int
    my_rows: int
    my_columns: int
    speed: float
    """Against the others', on a GPU that it fills."""

    @property
    def items(self) -> int:
        return self.rows * self.columns // (self.my_rows * self.my_columns)

    @property
    def local_bytes(self) -> int:
        return 4 * self.depth * (self.rows + 4 + self.columns)


TILES = [
    Tile(128, 64, 16, 8, 4, 1.0),
    Tile(64, 64, 16, 4, 4, 0.8),
    Tile(32, 32, 8, 4, 4, 0.3),
    Tile(16, 16, 4, 4, 4, 0.1),
    Tile(4, 4, 4, 4, 4, 0.001),
]
_SMALL_DEVICE_UNITS = 16  # Boards have few, and too few registers for 32 sums in each work-item.


def _tiles(hardware: Hardware, pixels: int, outputs: int, groups: int) -> list[Tile]:
    """Those that fit the device, the likely fastest first."""

    def cost(tile: Tile) -> float:
        count = -(-pixels // tile.rows) * -(-outputs // tile.columns) * groups
        return -(-count // hardware.units) * tile.rows * tile.columns / tile.speed

    fitting = [
        tile
        for tile in TILES
        if tile.items <= hardware.most_items and tile.local_bytes <= hardware.local_bytes
        if tile.my_rows == 4 or hardware.units > _SMALL_DEVICE_UNITS
    ]
    # A CPU's compiler is slow, and gains little from a choice.
    return sorted(fitting, key=cost) if hardware.is_gpu else [t for t in fitting if t.rows <= 32]


def _check(x: Tensor, out: Tensor, moves: Window, residual: Tensor | None = None) -> None:
    require_floats(x, out, residual)
    for tensor in filter(None, (x, out, residual)):
        require(len(tensor.shape) == 4 and tensor.is_dense(CHANNELS_LAST), "it takes dense NHWC")
    fits = (out.shape[0], *out.shape[2:]) == (x.shape[0], *moves.outputs)
    require(
        fits and (residual or out).shape == out.shape, f"the result does not fit {list(out.shape)}"
    )


def _window(x: Tensor, out: Tensor, moves: Window) -> Array:
    sizes = (*x.shape[2:], x.shape[1], *out.shape[2:], out.shape[1])
    steps = (*moves.kernel, *moves.strides, *moves.dilations, *moves.before, *moves.after)
    return np.array([*sizes, *steps], np.int32)


def pool(
    how: str, x: Tensor, out: Tensor, moves: Window, counts_padding: bool = False
) -> Configured:
    """`how` is MAX, or ADD for the mean."""
    _check(x, out, moves)
    require(out.shape[1] == x.shape[1], "the result has other channels")
    arguments = [
        out,
        x,
        _window(x, out, moves),
        out.size,
        Function(how).arguments[0],
        counts_padding,
    ]
    return configured(
        Launch(x.hardware, "pool", x.hardware.kernel("windows", "pool"), arguments, out.size)
    )


def convolution(
    x: Tensor,
    weights: Array,
    bias: Array,
    out: Tensor,
    moves: Window,
    residual: Tensor | None = None,
    activation: Function = Function(),  # noqa: B008
) -> Configured:
    """out = activation(x * weights + bias + residual), in as many groups as the shapes imply."""
    _check(x, out, moves, residual)
    hardware, (outputs, inputs, *kernel_shape) = x.hardware, weights.shape
    groups, channels = x.shape[1] // inputs, x.shape[1]
    fits = groups and channels % inputs == outputs % groups == 0 and kernel_shape == moves.kernel
    require(
        fits and (outputs,) == bias.shape == out.shape[1:2],
        f"the weights {weights.shape} do not fit",
    )

    def constant(values: Array) -> Tensor:
        return Tensor.of(
            hardware,
            np.array(values, np.int32 if values.dtype.kind == "i" else np.float32, order="C"),
        )

    if inputs == 1 and groups > 1:
        arguments = [
            out,
            x,
            constant(weights[:, 0].transpose(1, 2, 0)),
            constant(bias),
            residual or x,
        ]
        settings = [_window(x, out, moves), out.size, bool(residual), *activation.arguments]
        kernel = hardware.kernel("windows", "depthwise")
        return configured(Launch(hardware, "depthwise", kernel, [*arguments, *settings], out.size))

    pixels, each, width = out.size // outputs, outputs // groups, 1 if inputs % 4 else 4
    defines = {"WIDTH": width, "WHOLE_FOURS": int(each % 4 == 0), "ACTIVATION": activation.name}
    for tile in _tiles(hardware, pixels, each, groups):
        sizes = {name.upper(): size for name, size in zip(Tile._fields[:5], tile)}
        if (
            hardware.items_for(kernel := hardware.kernel("convolve", "convolve", defines | sizes))
            >= tile.items
        ):
            break
    else:
        raise DeviceError(f"{hardware.name} has too little local memory to convolve", "unsupported")

    terms = weights[0].size
    more_terms, more_outputs = -terms % tile.depth, -each % tile.columns
    matrix = (
        weights.reshape(groups, each, inputs, -1).transpose(0, 3, 2, 1).reshape(groups, terms, each)
    )
    down, across, channel = np.indices((*kernel_shape, inputs // width)).reshape(3, -1)
    down, across = down * moves.dilations[0], across * moves.dilations[1]
    taps = np.stack(
        [(down * x.shape[3] + across) * channels + channel * width, down, across, down], 1
    )
    shape = [*_window(x, out, moves)[:6], *moves.strides, *moves.before, pixels, inputs, each]
    operands = [
        *(out, x, constant(np.pad(matrix, [(0, 0), (0, more_terms), (0, more_outputs)]))),
        *(constant(np.pad(bias.reshape(groups, each), [(0, 0), (0, more_outputs)])), residual or x),
        constant(np.pad(taps, [(0, more_terms // width), (0, 0)], constant_values=_NOWHERE)),
        np.array([*shape, terms + more_terms, each + more_outputs, bool(residual)], np.int32),
        *activation.arguments[1:],
    ]
    count = -(-pixels // tile.rows) * -(-each // tile.columns)
    label = "convolve {}x{}, tile {}x{}".format(*kernel_shape, *tile[:2])
    return configured(
        Launch(hardware, label, kernel, operands, count * tile.items, tile.items, groups)
    )
