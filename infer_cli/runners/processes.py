"""The runner whose images are decoded in worker processes. The model stays in this one."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import IO

from PIL.Image import Image

from infer_cli.devices.model import Model
from infer_cli.preprocess.execute import OnStage
from infer_cli.runners import batching
from infer_cli.runners.decoders import DecoderPool, Sample
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.threads import ThreadRunner
from infer_cli.sources.source import Source
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.spec.spec import Spec

_SECONDS_PER_TASK = 0.2  # Longer tasks cost fewer hand-overs, but end a job less evenly.
_MOST_IMAGES_PER_TASK, _MOST_BYTES_PER_TASK = 16, 2_500_000


class DecodedSource(Source):
    """A source whose sample is ready. For any other preprocessor it is decoded again."""

    def __init__(
        self, source: Source, sample: Sample, preprocessor: Preprocessor, pool: DecoderPool
    ) -> None:
        super().__init__(source.name, source.key)
        self._source, self._sample, self._preprocessor = source, sample, preprocessor
        self._pool = pool

    def open(self, max_bytes: int) -> AbstractContextManager[bytes | IO[bytes] | Image]:
        return self._source.open(max_bytes)

    def to_sample(self, preprocessor: Preprocessor, on_stage: OnStage | None = None) -> Sample:
        if preprocessor is self._preprocessor:
            return self._sample
        return self._pool.decode([self._source], preprocessor)[0]


def decode_ahead(
    batch: Sequence[Source], preprocessor: Preprocessor, pool: DecoderPool
) -> list[Source]:
    """Decode sources in a worker process, and keep what it takes to decode them again."""
    samples, kept = pool.decode_and_keep(batch, preprocessor)
    return [DecodedSource(*pair, preprocessor, pool) for pair in zip(kept, samples)]


def task_size(spec: Spec, preprocessor: Preprocessor, batch_size: int) -> int:
    """Return how many images go to a worker process at a time, which is whole batches."""
    sample_bytes = math.prod(preprocessor.sample_shape) * preprocessor.input.tensor.dtype.itemsize
    by_time = _SECONDS_PER_TASK / batching.seconds_per_image(spec)
    images = min(_MOST_IMAGES_PER_TASK, by_time, _MOST_BYTES_PER_TASK / sample_bytes)
    return batch_size * max(1, math.floor(images / batch_size))


class ProcessRunner(ThreadRunner):
    """It gives the same results as a `ThreadRunner`. It closes the pool when it is closed."""

    def __init__(
        self, spec: Spec, model: Model, options: RunOptions, threads: int, pool: DecoderPool
    ) -> None:
        super().__init__(spec, model, options, threads, streams=threads, trial=True)
        self._pool, self.readers = pool, threads
        self.task_size = task_size(spec, spec.preprocessor, self.plan.batch_size)

    def prefetch(self, batch: Sequence[Source]) -> list[Source]:
        return decode_ahead(batch, self.spec.preprocessor, self._pool)

    def release(self) -> None:
        self._pool.close()
        super().release()
