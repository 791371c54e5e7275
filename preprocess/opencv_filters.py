"""OpenCV's resampling filters, which MindSpore and PaddleClas use, in NumPy.

Each output pixel is a weighted sum of a few source pixels, its taps. On 8-bit images `linear`,
`nearest` and `area` give OpenCV's bits, and `cubic` is within one level.
"""

from typing import NamedTuple

import numpy as np

from infer_cli.preprocess.checks import Size
from infer_cli.preprocess.picture import Picture, Region
from infer_cli.support.arrays import Array

FILTERS = ("linear", "nearest", "cubic", "area")

_FIXED_ONE = 2048  # OpenCV's weights for 8-bit images have 11 fractional bits.


class _Axis(NamedTuple):
    """One axis of a resize: its lengths before and after, and the output positions to compute."""

    source: int
    target: int
    wanted: Array

    @property
    def scale(self) -> float:
        return 1 / (self.target / self.source)


class _Taps(NamedTuple):
    """Source positions and their weights along one axis, both shaped taps x outputs."""

    positions: Array
    weight: Array


def resize(source: Array | Picture, size: Size, region: Region, name: str) -> Array:
    """Compute one region of `source` resized to `size`."""
    height, width = source.size if isinstance(source, Picture) else source.shape[:2]
    y = _Axis(height, size[0], np.arange(region.top, region.bottom))
    x = _Axis(width, size[1], np.arange(region.left, region.right))
    averaging = name == "area" and min(x.scale, y.scale) >= 1
    if name == "nearest":
        rows, columns = _nearest(y), _nearest(x)
    elif name == "cubic":
        rows, columns = _cubic(y), _cubic(x)
    elif averaging:
        rows, columns = _area(y), _area(x)
    else:
        rows, columns = _linear(y, name, pin_edges=False), _linear(x, name, pin_edges=True)

    # Fetch only the rows and the span of columns that some tap reads.
    needed, position = np.unique(rows.positions, return_inverse=True)
    left, right = int(columns.positions.min()), int(columns.positions.max()) + 1
    pixels = _fetch(source, needed, left, right)
    rows = _Taps(position.reshape(rows.positions.shape), rows.weight)
    columns = _Taps(columns.positions - left, columns.weight)

    if name == "nearest":
        return np.asarray(pixels.take(rows.positions[0], 0).take(columns.positions[0], 1))
    if pixels.dtype != np.uint8:
        blended = _sum_rows(_sum_columns(pixels.astype(np.float32), columns), rows)
        return np.asarray(blended if pixels.dtype.kind == "f" else np.rint(blended), pixels.dtype)
    if averaging:
        total = _average(pixels, rows, columns, y.scale, x.scale)
    elif name == "cubic":
        across = _sum_columns(pixels, _fixed_point(columns))
        total = (_sum_rows(across, _fixed_point(rows)) + (1 << 21)) >> 22
    else:
        across, rows = _sum_columns(pixels, _fixed_point(columns)) >> 4, _fixed_point(rows)
        upper, lower = (across[i] * w[:, None, None] >> 16 for i, w in zip(*rows))
        total = (upper + lower + 2) >> 2
    return np.asarray(total.clip(0, 255), np.uint8)


def _fetch(source: Array | Picture, rows: Array, left: int, right: int) -> Array:
    if not isinstance(source, Picture):
        return source[rows, left:right]
    top, bottom = int(rows[0]), int(rows[-1]) + 1
    if bottom - top < 4 * len(rows):
        return source.pixels(source.image.crop((left, top, right, bottom))).take(rows - top, 0)
    # Most of a large photograph's rows are never read, and need not be copied out of Pillow.
    lines = (source.image.crop((left, row, right, row + 1)) for row in rows.tolist())
    return np.concatenate([source.pixels(line) for line in lines])


def _sum_columns(pixels: Array, taps: _Taps) -> Array:
    # With the channels folded into the row, NumPy's inner loops run over a whole row at a time.
    height, _, channels = pixels.shape
    flat = pixels.reshape(height, -1)
    places = ((index[:, None] * channels + np.arange(channels)).ravel() for index in taps.positions)
    terms = (flat.take(at, 1) * weight.repeat(channels) for at, weight in zip(places, taps.weight))
    return np.asarray(sum(terms, next(terms))).reshape(height, -1, channels)


def _sum_rows(pixels: Array, taps: _Taps) -> Array:
    terms = (pixels[index] * weight[:, None, None] for index, weight in zip(*taps))
    return np.asarray(sum(terms, next(terms)))


def _average(pixels: Array, rows: _Taps, columns: _Taps, y_scale: float, x_scale: float) -> Array:
    """Average 8-bit pixels. OpenCV sums whole blocks in integers, and rounds 2 x 2 ones up."""
    if max(abs(y_scale - round(y_scale)), abs(x_scale - round(x_scale))) >= np.finfo(float).eps:
        return np.rint(_sum_rows(_sum_columns(pixels, columns), rows))
    rows, columns = (_Taps(t.positions, (t.weight > 0).astype(np.int32)) for t in (rows, columns))
    total = _sum_rows(_sum_columns(pixels, columns), rows)
    if round(y_scale) == round(x_scale) == 2:
        return np.asarray((total + 2) >> 2)
    factor = np.float32(1 / (round(y_scale) * round(x_scale)))
    return np.asarray(np.rint(total.astype(np.float32) * factor))


def _fixed_point(taps: _Taps) -> _Taps:
    return _Taps(taps.positions, np.rint(taps.weight * _FIXED_ONE).astype(np.int32))


def _taps(axis: _Axis, first: Array, weights: list[Array] | Array) -> _Taps:
    index = first.astype(np.intp) + np.arange(len(weights))[:, None]
    return _Taps(index.clip(0, axis.source - 1), np.asarray(weights, np.float32))


def _centres(axis: _Axis) -> tuple[Array, Array]:
    """Return the source pixel at or before each output's centre, and the fraction past it."""
    position = ((axis.wanted + 0.5) * axis.scale - 0.5).astype(np.float32)
    first = np.floor(position)
    return first, position - first


def _nearest(axis: _Axis) -> _Taps:
    return _taps(axis, np.floor(axis.wanted * axis.scale), [np.ones(len(axis.wanted))])


def _linear(axis: _Axis, name: str, pin_edges: bool) -> _Taps:
    if name == "area":  # When it enlarges, `area` blends only across a source pixel's border.
        first = np.floor(axis.wanted * axis.scale)
        past = (axis.wanted + 1 - (first + 1) * (axis.target / axis.source)).astype(np.float32)
        fraction = np.where(past <= 0, 0, past - np.floor(past))
    else:
        first, fraction = _centres(axis)
    if pin_edges:
        fraction[(first < 0) | (first >= axis.source - 1)] = 0
    return _taps(axis, first, [1 - fraction, fraction])


def _cubic(axis: _Axis) -> _Taps:
    first, t = _centres(axis)
    a = np.float32(-0.75)
    w0 = ((a * (t + 1) - 5 * a) * (t + 1) + 8 * a) * (t + 1) - 4 * a
    w1 = ((a + 2) * t - (a + 3)) * t * t + 1
    w2 = ((a + 2) * (1 - t) - (a + 3)) * (1 - t) * (1 - t) + 1
    return _taps(axis, first - 1, [w0, w1, w2, 1 - w0 - w1 - w2])


def _area(axis: _Axis) -> _Taps:
    start = axis.wanted * axis.scale
    end = np.minimum(start + axis.scale, axis.source)
    first = np.floor(start)
    cells = first + np.arange(int(np.ceil(axis.scale)) + 1)[:, None]
    overlap = np.minimum(end, cells + 1) - np.maximum(start, cells)
    return _taps(axis, first, np.where(overlap > 1e-3, overlap, 0) / (end - start))
