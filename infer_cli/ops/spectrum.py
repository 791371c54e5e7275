"""Finding a spectrum's peak, and plotting a signal with its spectrum."""

from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from infer_cli.support.arrays import Array

_WIDTH, _HEIGHT, _LEFT, _MARGIN = 1000, 330, 80, 40


def _bins(signal: Array) -> Array:
    """Return the signed bins to show. A real signal's negative bins only mirror the others."""
    count = len(signal)
    is_real = np.abs(signal.imag).max() <= 1e-5 * np.abs(signal.real).max()
    return np.arange(count // 2 + 1) if is_real else np.arange(count) - count // 2


def peak_bin(signal: Array, spectrum: Array) -> int:
    """Return the strongest bin. Bin 0, the DC offset, counts only if the others are empty."""
    bins = _bins(signal)
    strengths = np.abs(spectrum[bins])
    others = np.where(bins == 0, 0, strengths)
    return int(bins[(others if others.max() > 1e-5 * strengths.max() else strengths).argmax()])


def plot(file: IO[bytes], signal: Array, spectrum: Array, rate: float | None) -> None:
    """Write a PNG of the signal above its spectrum. `rate` is the sampling rate in Hz."""
    count, bins = len(signal), _bins(signal)
    picture = Image.new("RGB", (_WIDTH, 2 * _HEIGHT), "white")
    draw, step = ImageDraw.Draw(picture), rate / count if rate else 1
    peak = peak_bin(signal, spectrum)
    curves = [signal.real, signal.imag] if bins[0] < 0 else [signal.real]
    _panel(draw, 0, "Signal", "s" if rate else "sample", np.arange(count) / (rate or 1), curves)
    title = f"Spectrum, peak at {f'{peak * step:.1f} Hz' if rate else f'bin {peak}'}"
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
    for part in np.linspace(0, 1, 5):
        across, down = _LEFT + part * (right - _LEFT), bottom - part * (bottom - top)
        draw.line([across, top, across, bottom], "gainsboro")
        draw.line([_LEFT, down, right, down], "gainsboro")
        draw.text((across, bottom + 6), f"{x[0] + part * (x[-1] - x[0]):.5g}", "black", font, "mt")
        draw.text((_LEFT - 6, down), f"{low + part * (high - low):.4g}", "black", font, "rm")
    for curve, color in zip(curves, ("steelblue", "darkorange")):
        # Draw the minimum and maximum within each column of pixels, so that no narrow peak is lost.
        starts = np.unique(np.linspace(0, len(x) - 1, right - _LEFT).astype(int))
        ends = np.stack([np.minimum.reduceat(curve, starts), np.maximum.reduceat(curve, starts)], 1)
        columns = _LEFT + starts.repeat(2) / max(1, len(x) - 1) * (right - _LEFT)
        rows = bottom - (ends.ravel().astype(float) - low) / (high - low) * (bottom - top)
        draw.line(np.column_stack([columns, rows]).ravel().tolist(), color)
