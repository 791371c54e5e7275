"""One worker's way from JPEG files to a batch on the card, on a stream of its own."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from infer_cli.devices.cuda import kernels, nvjpeg, resizing
from infer_cli.devices.cuda.resizing import Jpeg, Resizing
from infer_cli.errors import DeviceError

_THREADS = 128


class Tools:
    """What the lanes share."""

    def __init__(self, plan: Resizing, dtype: torch.dtype, device: torch.device) -> None:
        kernels.make_current(device)
        self.plan, self.device = plan, device
        self.values = torch.from_numpy(plan.values.copy()).to(device, dtype)
        self.kernel = kernels.Kernel(plan.source(dtype.itemsize), "resize", device)
        self.engines = threading.Semaphore(2)  # Two callers fill them, and more get in the way.
        self.colors = lru_cache(64)(self._colors)

    def pin(self, memory: memoryview) -> Callable[[], object]:
        """nvJPEG copies each file to the card, and waits for that unless its pages are locked."""
        kernels.make_current(self.device)
        return kernels.pin(memory)

    def _colors(self, profile: bytes, grey: bool) -> Tensor | None:
        table = resizing.color_table(profile, grey)
        return None if table is None else torch.from_numpy(table).to(self.device)


class Lane:
    def __init__(self, device: torch.device, tools: Tools | None) -> None:
        self._device, self._tools = device, tools
        # The engines wait for one small kernel after each picture, so those go before the model's.
        self._stream: Any = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call,unused-ignore]
        self._decoder: nvjpeg.Decoder | None = None
        self._in_use: list[object] = []

    def current(self) -> AbstractContextManager[Any]:
        kernels.make_current(self._device)
        return torch.cuda.stream(self._stream)

    def wait(self) -> None:
        self._stream.synchronize()
        self._in_use.clear()

    def fill(self, batch: Tensor, jpegs: Sequence[Jpeg], lap: Callable[[str], object]) -> list[int]:
        """Queue the pictures for their slots of `batch`, and give the slots that nvJPEG refuses."""
        assert self._tools
        self.wait()  # The decoder cannot begin again before it has ended.
        tools, (rows, starts, size) = self._tools, resizing.layout([j.geometry for j in jpegs])
        pixels = torch.empty(size, dtype=torch.uint8, device=self._device)
        addresses = starts + pixels.data_ptr()
        decoder, files = self._open(), [jpeg.data for jpeg in jpegs]
        with tools.engines if decoder.backend == nvjpeg.HARDWARE else nullcontext():
            taken = decoder.decode(files, addresses, rows[:, 1], self._stream.cuda_stream)
        if not taken:
            self.wait()
            del pixels
            if len(jpegs) == 1:
                return [jpegs[0].slot]
            half = len(jpegs) // 2
            return self.fill(batch, jpegs[:half], lap) + self.fill(batch, jpegs[half:], lap)
        lap("decode")
        tables = [
            tools.colors(h.profile, h.grey) if (h := j.header).profile else None for j in jpegs
        ]
        colors = [0 if table is None else table.data_ptr() for table in tables]
        listed = resizing.pictures(rows, addresses, colors, [j.slot for j in jpegs])
        pictures = torch.from_numpy(listed).pin_memory().to(self._device, non_blocking=True)
        height, width = tools.plan.size
        grid = -(-width * height // _THREADS), len(jpegs)
        tools.kernel.launch(
            grid, _THREADS, pictures, tools.values, batch, width, height, int(tools.plan.swapped)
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
