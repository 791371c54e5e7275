"""Reading a spectrum: its peak, and a picture of it under its signal."""

from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from infer_cli.support.arrays import Array

_WIDTH, _HEIGHT, _LEFT, _MARGIN = 1000, 330, 80, 40


def _bins(signal: Array) -> Array:
    """Those that matter, signed: a real signal's negative frequencies only mirror the others."""
    count = len(signal)
    is_real = np.abs(signal.imag).max() <= 1e-5 * np.abs(signal.real).max()
    return np.arange(count // 2 + 1) if is_real else np.arange(count) - count // 2


def peak(signal: Array, spectrum: Array) -> int:
    """The strongest bin. An offset is not a frequency, so bin 0 counts only if it is alone."""
    bins = _bins(signal)
    strengths = np.abs(spectrum[bins])
    others = np.where(bins == 0, 0, strengths)
    return int(bins[(others if others.max() > 1e-5 * strengths.max() else strengths).argmax()])


def plot(file: IO[bytes], signal: Array, spectrum: Array, rate: float | None) -> None:
    count, bins = len(signal), _bins(signal)
    picture = Image.new("RGB", (_WIDTH, 2 * _HEIGHT), "white")
    draw, step = ImageDraw.Draw(picture), rate / count if rate else 1
    top = peak(signal, spectrum)
    curves = [signal.real, signal.imag][: 1 + int(bins[0] < 0)]
    _panel(draw, 0, "Signal", "s" if rate else "sample", np.arange(count) / (rate or 1), curves)
    title = f"Spectrum, peak at {f'{top * step:.1f} Hz' if rate else f'bin {top}'}"
    _panel(draw, _HEIGHT, title, "Hz" if rate else "bin", bins * step, [np.abs(spectrum[bins])])
    picture.save(file, "PNG")


def _panel(
    draw: ImageDraw.ImageDraw, y0: int, title: str, unit: str, x: Array, curves: list[Array]
) -> None:
    font, right = ImageFont.load_default(13), _WIDTH - _MARGIN
    top, bottom = y0 + _MARGIN, y0 + _HEIGHT - _MARGIN
    low, high = float(np.min(curves)), float(np.max(curves))
    low, high = (low, high) if high > low else (low - 1, high + 1)
    draw.text((_LEFT, top - 8), title, "black", font, "ls")
    draw.text(((_LEFT + right) / 2, bottom + 22), unit, "black", font, "mt")
    for share in np.linspace(0, 1, 5):
        across, down = _LEFT + share * (right - _LEFT), bottom - share * (bottom - top)
        draw.line([across, top, across, bottom], "gainsboro")
        draw.line([_LEFT, down, right, down], "gainsboro")
        draw.text((across, bottom + 6), f"{x[0] + share * (x[-1] - x[0]):.5g}", "black", font, "mt")
        draw.text((_LEFT - 6, down), f"{low + share * (high - low):.4g}", "black", font, "rm")
    for curve, color in zip(curves, ("steelblue", "darkorange")):
        # The least and greatest of each column of pixels, so that no narrow peak is lost.
        starts = np.unique(np.linspace(0, len(x) - 1, right - _LEFT).astype(int))
        ends = np.stack([np.minimum.reduceat(curve, starts), np.maximum.reduceat(curve, starts)], 1)
        columns = _LEFT + starts.repeat(2) / max(1, len(x) - 1) * (right - _LEFT)
        rows = bottom - (ends.ravel().astype(float) - low) / (high - low) * (bottom - top)
        draw.line(np.column_stack([columns, rows]).ravel().tolist(), color)
