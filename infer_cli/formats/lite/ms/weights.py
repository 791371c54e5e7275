"""Decoding MindSpore Lite's constants, which may be quantised and then packed."""

from typing import Any

import numpy as np

from infer_cli.formats.lite.flatbuffer import Damaged, Table
from infer_cli.formats.lite.network import Grid, Unsupported, Weight, element_count, stored_array
from infer_cli.support.arrays import Array

_INDEXED, _SPARSE = 1, 2  # Members of WeightQuantCompressType.
_ENTROPY_CODED = (3, 5, 6)
_LARGEST_SPREAD_CORRECTION = 10  # The runtime disregards any above this.


def activation_grid(tensor: Table, dtype: np.dtype[Any]) -> Grid | None:
    if not (channels := _quantization(tensor, dtype)):
        return None
    grid = _grid(channels[:1], 0, (), dtype)
    if not grid.scale:
        raise Damaged("a quantised tensor has the scale 0")
    return grid


def decode(tensor: Table, dtype: np.dtype[Any], axis: int) -> Weight:
    """Return a constant. If it has a scale for each channel, those run along `axis`."""
    name, shape, packing = tensor.text(9), tensor.numbers(2, "i"), tensor.number(11, "i")
    if packing in _ENTROPY_CODED or tensor.number(10, "?"):
        method = "FSE" if packing in _ENTROPY_CODED else "Huffman"
        raise Unsupported(f"its weight {name} is entropy-coded ({method}); convert with bit_num=8")
    if tensor.array(8, "f").size:
        raise Unsupported(f"its weight {name} is clustered by k-means")
    if not (channels := _quantization(tensor, dtype)):
        return Weight(stored_array(tensor.data(6), dtype, shape))
    grid, bits = _grid(channels, axis, shape, dtype), channels[0].number(5, "i", 8)
    if packing in (_INDEXED, _SPARSE) or (0 < bits < 16 and bits != 8):
        if not 0 < bits <= min(16, 8 * dtype.itemsize):
            raise Damaged(f"a {dtype} weight has {bits} bits")
        integers = _unpacked(tensor.data(6), packing, bits, element_count(shape), grid)
        values = grid.real(integers.astype(dtype).reshape(shape))
    else:
        values = grid.real(stored_array(tensor.data(6), dtype, shape))
    if len(channels) == 1:
        return Weight(values, grid)
    # Each channel may be corrected, to have the spread and the mean that it had in floats.
    spread, mean = (
        np.array([c.number(slot, "f", default) for c in channels], "f4").reshape(grid.scale.shape)
        for slot, default in ((7, 1), (8, 0))
    )
    if (spread == 1).all() and not mean.any():
        return Weight(values, grid)
    spread[(spread < 0) | (spread > _LARGEST_SPREAD_CORRECTION)] = 1
    return Weight(values * spread + mean)


def _quantization(tensor: Table, dtype: np.dtype[Any]) -> list[Table]:
    """Return a tensor's QuantParam tables, unless it is not quantised."""
    channels = tensor.tables(7) if dtype.kind in "iu" else []
    # Full quantisation does not set the flag `inited`, so a scale counts as well.
    is_set = any(channel.number(6, "?") or channel.number(0, "d", 1) != 1 for channel in channels)
    return channels if is_set else []


def _grid(channels: list[Table], axis: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Grid:
    scales = np.array([channel.number(0, "d", 1) for channel in channels])
    zeros = np.array([channel.number(1, "i") for channel in channels])
    return Grid.along(axis, shape, scales, zeros, dtype)


def _unpacked(data: memoryview, packing: int, bits: int, count: int, grid: Grid) -> Array:
    """Return `count` integers, which are stored in `bits` bits each with half their range added."""
    half = 1 << bits - 1
    if packing not in (_INDEXED, _SPARSE):
        return _Bits(data, "little").numbers(count, bits) - half
    stream = _Bits(data, "big")
    gap_bits, stored = (stream.number(8), stream.number(32)) if packing == _SPARSE else (0, count)
    if stored > count or gap_bits > 31:
        raise Damaged("a sparse weight lists more values than it has")
    palette = stream.numbers(stream.number(bits) or 2 * half, bits) - half
    choices = stream.numbers(stored, (len(palette) - 1).bit_length())
    if choices.max(initial=0) >= len(palette):
        raise Damaged("a packed weight refers to a value that it does not have")
    if packing == _INDEXED:
        return np.asarray(palette[choices])
    # Each stored value follows a run of zeros.
    places = np.cumsum(stream.numbers(stored, gap_bits) + 1) - 1
    if places.max(initial=0) >= count:
        raise Damaged("a sparse weight runs past its end")
    integers = grid.zero_point.ravel().repeat(count // grid.zero_point.size)
    integers[places] = palette[choices]
    return integers


class _Bits:
    """A stream of unsigned numbers of any width. `order` says which end comes first."""

    def __init__(self, data: memoryview, order: Any) -> None:
        self._bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder=order)
        self._order = order

    def number(self, width: int) -> int:
        return int(self.numbers(1, width)[0])

    def numbers(self, count: int, width: int) -> Array:
        taken, self._bits = self._bits[: count * width], self._bits[count * width :]
        if len(taken) < count * width:
            raise Damaged("a packed weight ends too soon")
        numbers, columns = np.zeros(count, np.int64), taken.reshape(count, width).T
        for column in columns if self._order == "big" else columns[::-1]:
            numbers = numbers << 1 | column
        return numbers
