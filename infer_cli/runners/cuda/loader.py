"""Filling a batch on the card: plain JPEGs are decoded there, and every other image on the CPU."""

import queue
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from infer_cli.errors import ImageError
from infer_cli.preprocess.execute import OnStage
from infer_cli.runners.cuda import card
from infer_cli.runners.cuda.lane import JpegKernels, Lane
from infer_cli.runners.cuda.resizing import Jpeg, ResizePlan
from infer_cli.sources.jpeg_header import Header, read_header
from infer_cli.sources.jpeg_reader import BUFFER_BYTES, JpegReader
from infer_cli.sources.source import BytesSource, Source
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

_PIXEL_BYTES_PER_IMAGE = 2 << 20  # On average. Larger pictures are decoded in several groups.
_FEWEST_FOR_A_READER = 8  # For fewer files, a helper process is not worth its start.


class InputFile(NamedTuple):
    source: Source
    data: bytes | memoryview | None = None
    header: Header | None = None  # None unless it is a JPEG that the card can decode.


class BatchLoader:
    """Several workers use it at once. Each borrows a lane, and a process that reads files."""

    def __init__(self, spec: Spec, device: torch.device, threads: int) -> None:
        self._spec, self._device = spec, device
        self._plan = ResizePlan.of(spec)
        self._kernels: JpegKernels | None = None
        self._lanes: queue.LifoQueue[Lane] = queue.LifoQueue()
        self._readers: queue.LifoQueue[JpegReader] = queue.LifoQueue()
        self._cpus = ThreadPoolExecutor(threads, "infer-cli-decode")

    def load_kernels(self, dtype: torch.dtype) -> None:
        """Compile the kernels, once. It is a step of its own because memory can run out in it."""
        if self._plan and not self._kernels:
            self._kernels = JpegKernels(self._plan, dtype, self._device)

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        """Borrow a lane, and make its stream the current one."""
        try:
            lane = self._lanes.get_nowait()
        except queue.Empty:
            lane = Lane(self._device, self._kernels)
        try:
            with lane.current(), torch.inference_mode():
                yield lane
        finally:
            with suppress(RuntimeError):  # The error that matters is already on its way.
                lane.wait()
            self._lanes.put(lane)

    @contextmanager
    def read(self, pending: list[Source], most: int) -> Iterator[list[InputFile]]:
        """Read the first sources, until there are `most` or they fill a buffer.

        A source that is read in this process is replaced in `pending` by its content, because the
        batch may have to be tried again, and a pipe can be read only once.
        """
        paths = [source.local_path() or "" for source in pending[:most]]
        with self._reader(sum(map(bool, paths))) as reader:
            files, room = list[InputFile](), BUFFER_BYTES
            for slot, jpeg in enumerate(reader.read(paths) if reader else [None] * len(paths)):
                if room < 0:
                    break
                files.append(InputFile(pending[slot], *jpeg) if jpeg else self._read(pending[slot]))
                if not jpeg:
                    pending[slot] = files[-1].source
                    room -= len(files[-1].data or b"")
            yield files

    def fill(
        self, lane: Lane, batch: Tensor, files: Sequence[InputFile], on_stage: OnStage
    ) -> dict[int, ImageError]:
        """Put each file's sample in its slot of `batch`. Return the errors, by slot."""
        on_cpu: dict[int, Future[Array | ImageError]] = {}

        def leave_to_cpu(slot: int) -> None:
            source, data, _ = files[slot]
            if isinstance(data, memoryview):
                source = BytesSource(source.name, data=bytes(data))
            on_cpu[slot] = self._cpus.submit(source.to_sample, self._spec.preprocessor)

        most_bytes = min(self._spec.recipe.decode.max_bytes, BUFFER_BYTES)
        groups: list[list[Jpeg]] = [[]]
        room = group_bytes = _PIXEL_BYTES_PER_IMAGE * len(batch)
        for slot, (_, data, header) in enumerate(files):
            geometry = self._plan and header and self._plan.geometry(header)
            if not (geometry and header and data) or (
                len(data) > most_bytes or geometry[0] > 4 * group_bytes
            ):
                leave_to_cpu(slot)
                continue
            if (room := room - geometry[0]) < 0:
                groups.append([])
                room = group_bytes - geometry[0]
            groups[-1].append(Jpeg(slot, data, header, geometry))
        on_stage("plan")
        for group in filter(None, groups):
            for slot in lane.fill(batch, group, on_stage):
                leave_to_cpu(slot)
        decoded = {slot: future.result() for slot, future in on_cpu.items()}
        if decoded:
            self.put(batch, {n: x for n, x in decoded.items() if isinstance(x, np.ndarray)})
            on_stage("decode on the CPU")
        return {slot: x for slot, x in decoded.items() if isinstance(x, ImageError)}

    def put(self, batch: Tensor, samples: Mapping[int, Array]) -> None:
        """Upload samples that were made on the CPU to their slots."""
        if samples:
            stack = torch.from_numpy(np.stack([*samples.values()])).to(batch.device).to(batch.dtype)
            channels_last = stack if self._spec.input.channels_last else stack.permute(0, 2, 3, 1)
            batch[list(samples)] = channels_last

    def close(self) -> None:
        self._cpus.shutdown(wait=False, cancel_futures=True)
        self._lanes = queue.LifoQueue()

    @contextmanager
    def _reader(self, file_count: int) -> Iterator[JpegReader | None]:
        if file_count < _FEWEST_FOR_A_READER or not self._kernels:
            yield None
            return
        try:
            reader = self._readers.get_nowait()
        except queue.Empty:
            weakref.finalize(self, (reader := JpegReader()).close).atexit = False
            # nvJPEG copies each file to the card, and waits for that unless its pages are pinned.
            card.make_current(self._device)
            weakref.finalize(self, card.pin(reader.memory)).atexit = False
        try:
            yield reader
        finally:
            self._readers.put(reader)

    def _read(self, source: Source) -> InputFile:
        if (version := source.version()) and version[0] > BUFFER_BYTES:
            return InputFile(source)  # The CPU's decoder reads so large a file as it goes.
        source = source.loaded(self._spec.recipe.decode.max_bytes)
        if isinstance(source, BytesSource):
            return InputFile(source, source.data, read_header(source.data))
        return InputFile(source)
