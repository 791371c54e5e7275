"""The usual runner: threads decode on the CPU, and take turns in the model on any device."""

import itertools
import threading
from collections.abc import Callable, Sequence

from infer_cli.devices.interface import BatchingExecutable
from infer_cli.devices.model import Model
from infer_cli.errors import ImageError
from infer_cli.preprocess.execute import OnStage, ignore_stage
from infer_cli.runners import batching
from infer_cli.runners.local import LocalRunner
from infer_cli.runners.runner import RunOptions
from infer_cli.sources.source import Source
from infer_cli.spec.results import Answer
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note


class ThreadRunner(LocalRunner):
    """Each worker decodes a batch, and enters the model when one of its `streams` is free.

    Without `trial`, the batch size is known to be safe, and the model is not tried on noise first.
    """

    def __init__(
        self, spec: Spec, model: Model, options: RunOptions, threads: int, streams: int, trial: bool
    ) -> None:
        def run(samples: Sequence[Array]) -> Array:
            batch = spec.preprocessor.stack(samples, len(samples))
            return spec.output.rows(model.predict([batch]), len(samples))

        wanted = options.batch_size
        if not wanted and isinstance(model.executable, BatchingExecutable):
            wanted = model.executable.best_batch_size
        size = batching.batch_size(spec, wanted)
        if options.batch_size not in (None, size):
            note(f"--batch-size has no effect: this model takes {size} at a time")
        if trial and not batching.answers_agree(spec, run, size, model.precision):
            if options.batch_size:
                note(batching.DISAGREEMENT)
            size = 1
        super().__init__(spec, model, options, threads, size)
        self._streams, self._free_streams = streams, threading.Semaphore(streams)

    def suits(self, count: int | None) -> bool:
        threads = self.plan.workers
        wanted = batching.streams_for(self.spec, threads, self.options.batch_size, count)
        return self.plan.runs_on != "cpu" or self._streams == threads or wanted < threads

    def rank(
        self, batch: Sequence[Source], top_k: int, on_stage: OnStage | None
    ) -> list["Answer | ImageError"]:
        spec, size, on_stage = self.spec, self.plan.batch_size, on_stage or ignore_stage
        decoded = [source.to_sample(spec.preprocessor, on_stage) for source in batch]
        rankings: list[Answer] = []
        samples = [sample for sample in decoded if not isinstance(sample, ImageError)]
        for some in (samples[start : start + size] for start in range(0, len(samples), size)):
            # A short batch is padded even where the model allows any size: with one shape, memory
            # stays flat and an image's scores do not depend on which others failed.
            tensor = spec.preprocessor.stack(some, size)
            on_stage("normalize")
            with self._free_streams:
                outputs = self.model.predict([tensor])
            on_stage("model")
            rows = spec.output.rows(outputs, size)[: len(some)]
            rankings += spec.head.rank(rows, top_k, spec.labels)
        in_order = iter(rankings)
        return [item if isinstance(item, ImageError) else next(in_order) for item in decoded]

    def model_call(self, samples: Sequence[Array]) -> Callable[[], object]:
        size, endless = self.plan.batch_size, itertools.cycle(samples)
        groups = ([*itertools.islice(endless, size)] for _ in range(0, len(samples), size))
        batches = itertools.cycle([self.spec.preprocessor.stack(group, size) for group in groups])
        return lambda: self.model.predict([next(batches)])
