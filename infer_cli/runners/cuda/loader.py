"""Filling a batch on the card: plain JPEGs are decoded there, and every other image on the CPU."""

import queue
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np
import torch
from torch import Tensor

from infer_cli.devices.cuda import card
from infer_cli.errors import ImageError
from infer_cli.preprocess.execute import OnStage
from infer_cli.runners.cuda.jpeg.geometry import ResizePlan
from infer_cli.runners.cuda.on_card import CardDecoder
from infer_cli.runners.cuda.on_cpu import CpuDecoder
from infer_cli.runners.cuda.reading import FileReader, JpegFile
from infer_cli.runners.decoders import Sample
from infer_cli.sources.source import Source
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array


class BatchLoader:
    """Several workers use it at once. Each borrows a lane, which is a CUDA stream."""

    def __init__(self, spec: Spec, device: torch.device, threads: int) -> None:
        self._spec, self._device = spec, device
        self._max_bytes, self._plan = spec.recipe.decode.max_bytes, ResizePlan.of(spec.preprocessor)
        self._reader = FileReader(self._max_bytes, device)
        self._on_cpu = CpuDecoder(spec.preprocessor, threads)
        self._on_card: CardDecoder | None = None
        self._lanes = queue.LifoQueue[card.Stream]()

    def load_kernels(self, dtype: torch.dtype) -> None:
        """Compile the kernels, once. It is a step of its own because memory can run out in it."""
        if self._plan and not self._on_card:
            self._on_card = CardDecoder(self._plan, self._max_bytes, dtype, self._device)

    def free_memory(self) -> None:
        """Let go of the decoder's workspaces, which were sized for a larger batch."""
        if self._on_card:
            self._on_card.free_memory()

    @contextmanager
    def lane(self) -> Iterator[card.Stream]:
        """Borrow a lane, and make it the current stream."""
        try:
            lane = self._lanes.get_nowait()
        except queue.Empty:
            lane = card.Stream(self._device)
        try:
            with lane.current(), torch.inference_mode():
                yield lane
        finally:
            with suppress(RuntimeError):  # The error that matters is already on its way.
                lane.wait()
            self._lanes.put(lane)

    def fill(
        self, lane: card.Stream, batch: Tensor, pending: list[Source], on_stage: OnStage
    ) -> dict[int, ImageError]:
        """Put the samples of the first sources in `batch`. Return the errors, by slot.

        A pipe is replaced in `pending` by its content, since the batch may have to be tried again.
        """
        errors: dict[int, ImageError] = {}
        done, count = 0, min(len(pending), len(batch))
        while done < count:  # Large files take several rounds, of a buffer each.
            sources = pending[done:count]
            with self._reader.read(sources) as files:
                on_stage("read")
                slots = range(done, done + len(files))
                for slot, source in zip(slots, sources):
                    if source is not pending[slot] and not pending[slot].can_be_read_twice():
                        pending[slot] = source
                decoded = self._decode(lane, batch, files, dict(zip(slots, sources)), on_stage)
            if decoded:
                self.put(batch, {n: x for n, x in decoded.items() if isinstance(x, np.ndarray)})
                errors |= {n: x for n, x in decoded.items() if isinstance(x, ImageError)}
                on_stage("decode on the CPU")
            done = slots.stop
        return errors

    def put(self, batch: Tensor, samples: Mapping[int, Array]) -> None:
        """Upload samples that were made on the CPU to their slots."""
        if samples:
            stack = torch.from_numpy(np.stack([*samples.values()])).to(batch.device).to(batch.dtype)
            channels_last = stack if self._spec.input.channels_last else stack.permute(0, 2, 3, 1)
            batch[list(samples)] = channels_last

    def close(self) -> None:
        self._on_cpu.close()
        self._on_card, self._lanes = None, queue.LifoQueue()

    def _decode(
        self,
        lane: card.Stream,
        batch: Tensor,
        files: list[JpegFile | None],
        sources: Mapping[int, Source],
        on_stage: OnStage,
    ) -> dict[int, Sample]:
        """Decode what the card can into `batch`, and return what the CPU makes of the rest."""

        def on_cpu(slots: list[int]) -> Iterable[tuple[int, Sample]]:
            return zip(slots, self._on_cpu.start([sources[slot] for slot in slots]))

        if not self._on_card:
            return dict(on_cpu(list(sources)))
        groups = self._on_card.plan(files, sources.keys(), len(batch))
        left_out = on_cpu(groups.left_out)
        on_stage("plan")
        refused = on_cpu(self._on_card.decode(lane, batch, groups, on_stage))
        return dict([*left_out, *refused])
