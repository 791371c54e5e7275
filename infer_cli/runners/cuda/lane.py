"""Decoding and resizing JPEGs on the card. A lane is one worker's CUDA stream and decoder."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from infer_cli.errors import DeviceError
from infer_cli.preprocess.execute import OnStage
from infer_cli.runners.cuda import card, nvjpeg, resizing
from infer_cli.runners.cuda.resizing import Jpeg, ResizePlan
from infer_cli.support.arrays import Array

_CHECKING_THREADS, _RESIZING_THREADS = 512, 128


class JpegKernels:
    """The compiled kernels and the tables on the card, which all lanes share."""

    def __init__(self, plan: ResizePlan, dtype: torch.dtype, device: torch.device) -> None:
        card.make_current(device)
        self.plan, self.device = plan, device
        self.values = torch.from_numpy(plan.values.copy()).to(device, dtype)
        self.check = card.Kernel(Path(__file__).with_name("scan.cu").read_text(), "check", device)
        self.resize = card.Kernel(plan.kernel_source(dtype.itemsize), "resize", device)
        self.engines = threading.Semaphore(2)  # Two callers keep the JPEG engines full.
        self.colors = lru_cache(64)(self._colors)

    def _colors(self, profile: bytes, grey: bool) -> Tensor | None:
        table = resizing.color_table(profile, grey)
        return None if table is None else torch.from_numpy(table).to(self.device)


class Lane:
    def __init__(self, device: torch.device, kernels: JpegKernels | None) -> None:
        self._device, self._kernels = device, kernels
        self._stream = card.Stream(device)
        self._decoder: nvjpeg.Decoder | None = None
        self._in_use: list[object] = []
        """What the queued work reads, kept alive until the stream has been waited for."""
        self.current = self._stream.current

    def wait(self) -> None:
        self._stream.wait()
        self._in_use.clear()

    def fill(self, batch: Tensor, jpegs: Sequence[Jpeg], on_stage: OnStage) -> list[int]:
        """Queue the pictures for their slots of `batch`, and return the slots left for the CPU."""
        files = nvjpeg.spans([jpeg.data for jpeg in jpegs])
        files[:, 1] = self.checked_lengths(files)
        on_stage("check")
        intact = files[:, 1] > 0
        left = [jpeg.slot for jpeg in compress(jpegs, ~intact)]
        if intact.any():
            left += self._decode(batch, list(compress(jpegs, intact)), files[intact], on_stage)
        return left

    def checked_lengths(self, files: Array) -> Array:
        """Run scan.cu. Return each file's length up to its end marker, or 0 if it is not intact."""
        assert self._kernels
        sources, lengths = files.T
        ends = lengths.cumsum()
        copies = torch.empty(ends[-1], dtype=torch.uint8, device=self._device)
        targets = ends - lengths + copies.data_ptr()
        # Files that lie end to end, as in a reader's buffer, go in one copy.
        firsts = np.flatnonzero(np.diff(sources - targets, prepend=sources[0] - targets[0] - 1))
        for first, length in zip(firsts, np.add.reduceat(lengths, firsts)):
            self._stream.copy(int(targets[first]), int(sources[first]), int(length))
        listed = self._stream.upload(np.column_stack([targets, lengths]))
        found = torch.zeros(len(files), dtype=torch.int32, device=self._device)
        self._kernels.check.launch(self._stream, (len(files), 1), _CHECKING_THREADS, listed, found)
        self.wait()
        return np.asarray(found.cpu())

    def _decode(
        self, batch: Tensor, jpegs: Sequence[Jpeg], files: Array, on_stage: OnStage
    ) -> list[int]:
        assert self._kernels
        self.wait()  # The decoder cannot begin again before it has ended.
        kernels, (rows, starts, size) = self._kernels, resizing.layout([j.geometry for j in jpegs])
        pixels = torch.empty(size, dtype=torch.uint8, device=self._device)
        addresses, decoder = starts + pixels.data_ptr(), self._get_decoder()
        with kernels.engines if decoder.backend == nvjpeg.HARDWARE else nullcontext():
            accepted = decoder.decode(files, addresses, rows[:, 1], self._stream.handle)
        if not accepted:  # nvJPEG does not say which file it refused, so bisect.
            self.wait()
            del pixels
            if len(jpegs) == 1:
                return [jpegs[0].slot]
            half = len(jpegs) // 2
            refused = self._decode(batch, jpegs[:half], files[:half], on_stage)
            return refused + self._decode(batch, jpegs[half:], files[half:], on_stage)
        on_stage("decode")
        headers = (jpeg.header for jpeg in jpegs)
        tables = [kernels.colors(h.profile, h.grey) if h.profile else None for h in headers]
        colors = [0 if table is None else table.data_ptr() for table in tables]
        listed = resizing.pictures(rows, addresses, colors, [j.slot for j in jpegs])
        height, width = kernels.plan.size
        grid = -(-width * height // _RESIZING_THREADS), len(jpegs)
        pictures = self._stream.upload(listed)
        arguments = pictures, kernels.values, batch, width, height, int(kernels.plan.swapped)
        kernels.resize.launch(self._stream, grid, _RESIZING_THREADS, *arguments)
        self._in_use += [tables, jpegs]
        on_stage("resize")
        return []

    def _get_decoder(self) -> nvjpeg.Decoder:
        if not self._decoder:
            try:
                self._decoder = nvjpeg.Decoder(nvjpeg.HARDWARE)
            except DeviceError:  # Most cards have no JPEG engines.
                self._decoder = nvjpeg.Decoder(nvjpeg.CUDA)
        return self._decoder
