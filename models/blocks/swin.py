"""The stages of a Swin transformer.

Only attention and patch merging care where a token lies. So the tokens are never put back into
rows: one Gather takes them from the order of one block's windows to that of the next.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from infer_cli.formats.tape import Value
from infer_cli.models.blocks.configs import Size
from infer_cli.models.blocks.transformer import Transformer
from infer_cli.models.layers import Layers, UnsupportedArchitecture
from infer_cli.support.arrays import Array

STORED_BUFFERS = ("relative_position_index", "attn_mask")  # Old checkpoints have these too.

_BIAS_TABLES = ("attn", "attention.self", "attention.relative_position_bias")
_MASKED = -100  # What both libraries add to the score of two tokens that must not meet.


class Stage(NamedTuple):
    """The geometry of one stage, in tokens."""

    grid: Size
    window: int

    @property
    def shift(self) -> int:
        """How far every second block moves its windows. One window alone is not moved."""
        return self.window // 2 if self.grid[0] > self.window else 0


def plan_stages(image: Size, patch: Size, windows: Sequence[int]) -> list[Stage]:
    """Work out each stage's geometry, and refuse an image size for which Swin would pad."""
    stages = []
    for number, window in enumerate(windows):
        steps = [side * 2**number for side in patch]
        grid = image[0] // steps[0], image[1] // steps[1]
        window = min(window, *grid)
        tiles = window and not any(side % (step * window) for side, step in zip(image, steps))
        if not tiles or (grid[0] > window) != (grid[1] > window):
            size = f"{image[0]} x {image[1]}"
            raise UnsupportedArchitecture(f"its windows do not tile an image of {size}")
        stages.append(Stage(grid, window))
    return stages


class Swin:
    """Adds the stages of one network, and keeps track of the order of its tokens."""

    def __init__(self, net: Layers, epsilon: float, activation: str) -> None:
        self._net = net
        self._transformer = Transformer(net, 1, epsilon, activation)
        self._order: Array = np.arange(0)  # Each token's place in the grid, counted row by row.

    def encode(self, x: Value, stages: Sequence[Stage], prefix: str) -> Value:
        """Add the modules `prefix.0` and so on. The result's tokens are in no useful order."""
        net = self._net
        # A merging belongs to the stage before it, or in today's timm to the one after.
        first_merging = 0 if net.has(f"{prefix}.0.downsample.norm") else 1
        self._order = _places(stages[0].grid).ravel()
        if x.dims[1] != len(self._order):
            raise UnsupportedArchitecture("its patches are not of the size that its config gives")
        for number, stage in enumerate(stages):
            if number:
                merging = f"{prefix}.{number - 1 + first_merging}.downsample"
                x = self._merge_patches(x, merging, stages[number - 1].grid, stage)
            for index, block in enumerate(net.numbered(f"{prefix}.{number}.blocks")):
                x = self._block(x, block, stage, stage.shift if index % 2 else 0)
        return x

    def _reorder(self, x: Value, order: Array) -> Value:
        indices, self._order = np.argsort(self._order)[order.ravel()], order.ravel()
        if np.array_equal(indices, np.arange(len(indices))):
            return x
        return self._net.op("Gather", x, indices.astype(np.int64), axis=1)

    def _merge_patches(self, x: Value, name: str, grid: Size, after: Stage) -> Value:
        """Join each 2 x 2 tokens into one, already in the order of the next block's windows."""
        net = self._net
        corners = [_places(grid)[row::2, column::2] for column in (0, 1) for row in (0, 1)]
        order = _windows(_places(after.grid), after.window).ravel()
        x = self._reorder(x, np.stack(corners, axis=-1).reshape(-1, 4)[order])
        self._order = order
        x = net.reshape(x, 0, len(order), 4 * (x.dims[2] or 0))
        return net.linear(net.layer_norm(x, f"{name}.norm", 1e-5), f"{name}.reduction")

    def _block(self, x: Value, name: str, stage: Stage, shift: int) -> Value:
        net = self._net
        tables = (f"{name}.{layer}.relative_position_bias_table" for layer in _BIAS_TABLES)
        table = net.take_optional(*tables)
        if table is None or len(table) != (2 * stage.window - 1) ** 2:
            raise UnsupportedArchitecture(f"{name} has no position bias for its size of window")
        order = _windows(np.roll(_places(stage.grid), (-shift, -shift), (0, 1)), stage.window)
        x = self._reorder(x, order)
        shape = x.dims[1] or 0, x.dims[2] or 0
        bias = _position_bias(table, stage.window)[None]
        if shift:
            bias = bias + _shift_mask(stage, shift)[:, None]
        transformer = replace(self._transformer, heads=table.shape[1])
        windows = net.reshape(x, -1, stage.window**2, shape[1])
        return net.reshape(transformer.block(windows, name, bias=bias), -1, *shape)


def _places(grid: Size) -> Array:
    return np.arange(grid[0] * grid[1]).reshape(grid)


def _windows(grid: Array, window: int) -> Array:
    """Cut a grid of values into a row for each window."""
    tiles = grid.reshape(len(grid) // window, window, -1, window)
    return tiles.transpose(0, 2, 1, 3).reshape(-1, window * window)


def _position_bias(table: Array, window: int) -> Array:
    """Look up each head's bias for each pair of a window's tokens, by the offset between them."""
    rows, columns = (v[:, None] - v + window - 1 for v in np.divmod(np.arange(window**2), window))
    bias: Array = table[rows * (2 * window - 1) + columns]
    return bias.transpose(2, 0, 1)


def _shift_mask(stage: Stage, shift: int) -> Array:
    """For each window, keep apart the tokens that the shift has brought from opposite edges."""
    rows, columns = (np.arange(side) >= side - shift for side in stage.grid)
    regions = _windows(2 * rows[:, None] + columns, stage.window)
    return np.where(regions[:, :, None] == regions[:, None], 0, _MASKED).astype(np.float32)
