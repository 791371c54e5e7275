"""`CardDecoder`: the JPEG kernels on one card, and the memory that they work in."""

import queue
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from infer_cli.devices.cuda import card
from infer_cli.preprocess import color
from infer_cli.preprocess.execute import OnStage
from infer_cli.runners.cuda.jpeg import decoder
from infer_cli.runners.cuda.jpeg.decoder import Jpeg
from infer_cli.runners.cuda.jpeg.geometry import ResizePlan
from infer_cli.runners.cuda.reading import JpegFile
from infer_cli.support.arrays import Array

_WORKSPACES = 3  # One group is uploaded while the others are decoded.
_BYTES_PER_SLOT = 3 << 20  # For each slot of a batch. Larger pictures go in several groups.
_MOST_BYTES_ALONE = 128 << 20  # However small the batch, a picture that needs this much is taken.
_ALIGNMENT, _ROOM_TO_GROW = 256, 1.2


class Groups(NamedTuple):
    """The files of a batch, as the card will take them."""

    jpegs: list[list[Jpeg]]
    left_out: list[int]  # The slots of the files that it will not.
    tables: list[Tensor | None]  # The colour tables that the JPEGs point to, kept alive.


class _Workspace:
    """One block of the card's memory, which grows to the largest group so far."""

    def __init__(self, device: torch.device) -> None:
        self._memory = torch.empty(0, dtype=torch.uint8, device=device)

    def allocate(self, sizes: Sequence[int]) -> list[int]:
        *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        if total > len(self._memory):
            self._memory = self._memory.new_empty(0)  # So that both are never held at once.
            self._memory = self._memory.new_empty(int(total * _ROOM_TO_GROW))
        return [self._memory.data_ptr() + start for start in starts]


class CardDecoder:
    """Several workers use it at once, each with its own stream. `dtype` is that of the batches."""

    def __init__(
        self, plan: ResizePlan, max_bytes: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        card.make_current(device)
        self._plan, self._max_bytes, self._device = plan, max_bytes, device
        self._values = torch.from_numpy(plan.values.copy()).to(device, dtype)
        self._kernels = card.Module(decoder.source_code(plan, dtype.itemsize), device)
        self._color_table = lru_cache(64)(self._upload_color_table)
        self._workspaces = queue.LifoQueue[_Workspace]()
        for _ in range(_WORKSPACES):
            self._workspaces.put(_Workspace(device))

    def plan(
        self, files: Sequence[JpegFile | None], slots: Iterable[int], batch_size: int
    ) -> Groups:
        """Share the files out among groups that fit a workspace. They go to these slots."""
        groups = Groups([[]], [], [])
        room = most = _BYTES_PER_SLOT * batch_size
        for slot, file in zip(slots, files):
            if not (file and (layout := self._plan.layout(file[2]))):
                groups.left_out.append(slot)
                continue
            address, length, header = file
            needed, colors = decoder.memory_needed(length, layout), 0
            if length > self._max_bytes or needed > max(most, _MOST_BYTES_ALONE):
                groups.left_out.append(slot)
                continue
            if (room := room - needed) < 0:
                groups.jpegs.append([])
                room = most - needed
            if header.profile:
                groups.tables.append(table := self._color_table(header.profile, header.grey))
                colors = 0 if table is None else table.data_ptr()
            groups.jpegs[-1].append(Jpeg(address, length, colors, slot, layout))
        return groups

    def decode(
        self, stream: card.Stream, batch: Tensor, groups: Groups, on_stage: OnStage
    ) -> list[int]:
        """Put the pictures in `batch`, and return the slots of those that are not intact."""
        refused, addresses = [], (self._values.data_ptr(), batch.data_ptr())
        transfers = stream.zero, stream.upload, stream.download
        launch = partial(self._kernels.launch, stream.handle)
        for jpegs in filter(None, groups.jpegs):
            workspace = self._workspaces.get()
            try:
                work = decoder.Queue(workspace.allocate, *transfers, launch)
                refused += decoder.decode(work, self._plan, jpegs, *addresses, on_stage)
            finally:
                try:
                    stream.wait()  # After an error, a kernel may still be using the workspace.
                finally:
                    self._workspaces.put(workspace)
        return refused

    def free_memory(self) -> None:
        """Replace the workspaces with empty ones, waiting for any that are in use."""
        taken = [self._workspaces.get() for _ in range(_WORKSPACES)]
        for _ in taken:
            self._workspaces.put(_Workspace(self._device))

    def _upload_color_table(self, profile: bytes, grey: bool) -> Tensor | None:
        table = _color_table(profile, grey)
        return None if table is None else torch.from_numpy(table).to(self._device)


def _color_table(profile: bytes, grey: bool) -> Array | None:
    """Tabulate a colour profile for every third level of each channel. Return None for sRGB."""
    if not (convert := color.to_srgb(profile, "L" if grey else "RGB")):
        return None
    levels = np.arange(0, 256, 3, dtype=np.uint8)
    grids = np.meshgrid(levels, levels, levels, indexing="ij")
    cube = np.stack(grids, -1).reshape(len(levels), -1, 3)
    return np.array(convert(Image.fromarray(cube[:, :, 0] if grey else cube)))
