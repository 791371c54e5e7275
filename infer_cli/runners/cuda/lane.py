"""One worker's way from JPEG files to a batch on the card, on a stream of its own."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from infer_cli.errors import DeviceError
from infer_cli.runners.cuda import card, nvjpeg, resizing
from infer_cli.runners.cuda.resizing import Jpeg, Resizing
from infer_cli.support.arrays import Array

_CHECKING_THREADS, _RESIZING_THREADS = 512, 128


class Tools:
    """What the lanes share."""

    def __init__(self, plan: Resizing, dtype: torch.dtype, device: torch.device) -> None:
        card.make_current(device)
        self.plan, self.device = plan, device
        self.values = torch.from_numpy(plan.values.copy()).to(device, dtype)
        self.check = card.Kernel(Path(__file__).with_name("scan.cu").read_text(), "check", device)
        self.resize = card.Kernel(plan.source(dtype.itemsize), "resize", device)
        self.engines = threading.Semaphore(2)  # Two callers fill them, and more get in the way.
        self.colors = lru_cache(64)(self._colors)

    def pin(self, memory: memoryview) -> Callable[[], object]:
        """nvJPEG copies each file to the card, and waits for that unless its pages are locked."""
        card.make_current(self.device)
        return card.pin(memory)

    def _colors(self, profile: bytes, grey: bool) -> Tensor | None:
        table = resizing.color_table(profile, grey)
        return None if table is None else torch.from_numpy(table).to(self.device)


class Lane:
    def __init__(self, device: torch.device, tools: Tools | None) -> None:
        self._device, self._tools = device, tools
        self._stream = card.Stream(device)
        self._decoder: nvjpeg.Decoder | None = None
        self._in_use: list[object] = []
        self.current = self._stream.current

    def wait(self) -> None:
        self._stream.wait()
        self._in_use.clear()

    def fill(self, batch: Tensor, jpegs: Sequence[Jpeg], lap: Callable[[str], object]) -> list[int]:
        """Queue the pictures for their slots of `batch`, and give the slots left for the CPU."""
        files = nvjpeg.places([jpeg.data for jpeg in jpegs])
        files[:, 1] = self._whole_lengths(files)
        lap("check")
        whole = files[:, 1] > 0
        left = [jpeg.slot for jpeg in compress(jpegs, ~whole)]
        if whole.any():
            left += self._decode(batch, list(compress(jpegs, whole)), files[whole], lap)
        return left

    def _whole_lengths(self, files: Array) -> Array:
        """Up to each picture's end marker, and 0 for any that is cut short, damaged or odd."""
        assert self._tools
        sources, lengths = files.T
        ends = lengths.cumsum()
        copies = torch.empty(ends[-1], dtype=torch.uint8, device=self._device)
        targets = ends - lengths + copies.data_ptr()
        # Files that lie end to end, as a fetcher's do, go in one copy.
        firsts = np.flatnonzero(np.diff(sources - targets, prepend=sources[0] - targets[0] - 1))
        for first, length in zip(firsts, np.add.reduceat(lengths, firsts)):
            self._stream.copy(int(targets[first]), int(sources[first]), int(length))
        listed = self._stream.upload(np.column_stack([targets, lengths]))
        found = torch.zeros(len(files), dtype=torch.int32, device=self._device)
        self._tools.check.launch(self._stream, (len(files), 1), _CHECKING_THREADS, listed, found)
        self.wait()
        return np.asarray(found.cpu())

    def _decode(
        self, batch: Tensor, jpegs: Sequence[Jpeg], files: Array, lap: Callable[[str], object]
    ) -> list[int]:
        assert self._tools
        self.wait()  # The decoder cannot begin again before it has ended.
        tools, (rows, starts, size) = self._tools, resizing.layout([j.geometry for j in jpegs])
        pixels = torch.empty(size, dtype=torch.uint8, device=self._device)
        addresses, decoder = starts + pixels.data_ptr(), self._open()
        with tools.engines if decoder.backend == nvjpeg.HARDWARE else nullcontext():
            taken = decoder.decode(files, addresses, rows[:, 1], self._stream.handle)
        if not taken:
            self.wait()
            del pixels
            if len(jpegs) == 1:
                return [jpegs[0].slot]
            halves = slice(len(jpegs) // 2), slice(len(jpegs) // 2, None)
            return [slot for h in halves for slot in self._decode(batch, jpegs[h], files[h], lap)]
        lap("decode")
        tables = [
            tools.colors(h.profile, h.grey) if (h := j.header).profile else None for j in jpegs
        ]
        colors = [0 if table is None else table.data_ptr() for table in tables]
        listed = resizing.pictures(rows, addresses, colors, [j.slot for j in jpegs])
        height, width = tools.plan.size
        grid = -(-width * height // _RESIZING_THREADS), len(jpegs)
        arguments = tools.values, batch, width, height, int(tools.plan.swapped)
        tools.resize.launch(
            self._stream, grid, _RESIZING_THREADS, self._stream.upload(listed), *arguments
        )
        self._in_use += [tables, jpegs]
        lap("resize")
        return []

    def _open(self) -> nvjpeg.Decoder:
        if not self._decoder:
            try:
                self._decoder = nvjpeg.Decoder(nvjpeg.HARDWARE)
            except DeviceError:  # Most cards have no JPEG engines.
                self._decoder = nvjpeg.Decoder(nvjpeg.CUDA)
        return self._decoder
