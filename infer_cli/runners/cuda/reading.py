"""`FileReader`: getting the JPEGs of a batch into the host's memory, with their headers."""

import queue
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from infer_cli.devices.cuda import card
from infer_cli.sources.jpeg_header import Header, read_header
from infer_cli.sources.jpeg_reader import BUFFER_BYTES, JpegReader
from infer_cli.sources.source import BytesSource, Source
from infer_cli.support.arrays import address_of

_FEWEST_FOR_A_HELPER = 8  # For fewer files, a helper process is not worth its start.

JpegFile = tuple[int, int, Header]
"""The address and the length of a file that the card may be able to decode, and its header."""


class FileReader:
    """Several workers use it at once. Each borrows a helper process, which has pinned memory."""

    def __init__(self, max_bytes: int, device: torch.device) -> None:
        self._max_bytes, self._device = max_bytes, device
        self._helpers = queue.LifoQueue[JpegReader]()

    @contextmanager
    def read(self, sources: list[Source]) -> Iterator[list[JpegFile | None]]:
        """Read the first sources, until they fill a buffer. None is for a file of another kind.

        A source that is read in this process is replaced in `sources` by its content.
        """
        paths = [source.local_path() or "" for source in sources]
        with self._helper(sum(map(bool, paths))) as helper:
            start = address_of(helper.memory) if helper else 0
            files, room = list[JpegFile | None](), BUFFER_BYTES
            for number, found in enumerate(helper.read(paths) if helper else [None] * len(paths)):
                if found:
                    files.append((start + found[0], found[1], found[2]))
                    continue
                if room < 0:
                    break
                sources[number] = source = self._loaded(sources[number])
                data = source.data if isinstance(source, BytesSource) else b""
                header, room = read_header(data), room - len(data)
                files.append(header and (address_of(data), len(data), header))
            yield files

    def _loaded(self, source: Source) -> Source:
        if (version := source.version()) and version[0] > BUFFER_BYTES:
            return source  # The CPU's decoder reads so large a file as it goes.
        return source.loaded(self._max_bytes)

    @contextmanager
    def _helper(self, file_count: int) -> Iterator[JpegReader | None]:
        if file_count < _FEWEST_FOR_A_HELPER:
            yield None
            return
        try:
            helper = self._helpers.get_nowait()
        except queue.Empty:
            weakref.finalize(self, (helper := JpegReader()).close).atexit = False
            card.make_current(self._device)
            weakref.finalize(self, card.pin(helper.memory)).atexit = False
        try:
            yield helper
        finally:
            self._helpers.put(helper)
