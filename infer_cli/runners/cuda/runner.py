"""`CudaRunner`: from files to their best classes on the card, in batches that fit its memory."""

import gc
import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import torch

from infer_cli.devices.cuda.program import Program, typed_errors
from infer_cli.devices.model import Model
from infer_cli.errors import DeviceError, ImageError
from infer_cli.preprocess.execute import OnStage
from infer_cli.runners import batching
from infer_cli.runners.cuda import ranking
from infer_cli.runners.cuda.loader import BatchLoader
from infer_cli.runners.cuda.replay import Replay, input_type
from infer_cli.runners.local import LocalRunner
from infer_cli.runners.runner import RunOptions
from infer_cli.sources.source import Source
from infer_cli.spec.results import Answer
from infer_cli.spec.spec import Spec
from infer_cli.support import cache
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

_USUAL_BATCH, _USUAL_VALUES = 256, 3 * 224 * 224
_WORKERS = 8

T = TypeVar("T")


class CudaRunner(LocalRunner):
    """Without `trial`, the batch size is known to be safe, and is not tried on noise first."""

    def __init__(self, spec: Spec, model: Model, options: RunOptions, trial: bool) -> None:
        program = model.executable
        assert isinstance(program, Program)
        self.spec, self._program = spec, program
        self._smallest = spec.input.batch or 1
        size = options.batch_size or _default_batch_size(spec)
        self._size = math.ceil(size / self._smallest) * self._smallest
        self._replay: Replay | None = None
        self._replay_lock = threading.Lock()
        self._loader = BatchLoader(spec, program.device, program.config.threads)
        with typed_errors():
            self._empty_cache()  # New streams cannot use what PyTorch kept from an earlier model.
        ranking.warm_up(spec, options.top_k, program.device)
        if trial and not self._shrinking_to_fit(self._answers_agree):
            note(batching.DISAGREEMENT)
            self._size, self._replay = self._smallest, None
        size = self._shrinking_to_fit(lambda replay: replay.size)
        super().__init__(spec, model, options, _WORKERS, size)

    def prefetch(self, batch: Sequence[Source]) -> list[Source]:
        return list(batch)  # The loader has a faster way to read files.

    def rank(
        self, batch: Sequence[Source], top_k: int, on_stage: OnStage | None
    ) -> list["Answer | ImageError"]:
        pending, outcomes = list(batch), list["Answer | ImageError"]()
        while pending:
            finished = self._shrinking_to_fit(partial(self._rank_some, pending, top_k, on_stage))
            outcomes += finished
            del pending[: len(finished)]
        return outcomes

    def model_call(self, samples: Sequence[Array]) -> Callable[[], object]:
        replay = self._captured()
        with self._loader.lane():
            batch = replay.blank()
            self._loader.put(batch, {n: samples[n % len(samples)] for n in range(replay.size)})

        def call() -> None:
            with self._loader.lane():
                replay.run(batch)

        return call

    def release(self) -> None:
        self._loader.close()
        self._replay = None
        super().release()

    def _rank_some(
        self, pending: list[Source], top_k: int, on_stage: OnStage | None, replay: Replay
    ) -> list["Answer | ImageError"]:
        """Rank the first sources: as many as fit in one batch."""
        with self._loader.lane() as lane:

            def end_stage(stage: str) -> None:
                if on_stage:  # Waiting for the card costs time, so it is done only when timing.
                    lane.wait()
                    on_stage(stage)

            batch = replay.blank()
            errors = self._loader.fill(lane, batch, pending, end_stage)
            rows = replay.run(batch)[: len(pending)]
            end_stage("model")
            answers = ranking.rank_rows(rows, self.spec, top_k)
        return [errors.get(slot) or answer for slot, answer in enumerate(answers)]

    def _shrinking_to_fit(self, work: Callable[[Replay], T]) -> T:
        """Do `work`. Each time that the card runs out of memory, halve the batch and try again."""
        while True:
            size = self._size
            try:
                with typed_errors():
                    return work(self._captured())
            except DeviceError as error:
                if error.kind != "out_of_memory":
                    raise
            with self._replay_lock:
                if self._size == size:  # Or else another worker has halved it already.
                    self._size, self._replay = self._halved(size), None
                    self._loader.free_memory()
                    note(f"the GPU is out of memory, so batches go from {size} to {self._size}")
            gc.collect()
            self._empty_cache()

    def _halved(self, size: int) -> int:
        if size == self._smallest:
            message = f"the GPU is out of memory, even for batches of {size}"
            hint = "stop other programs on the card, or use --device cpu"
            raise DeviceError(message, "out_of_memory", hint=hint)
        return max(1, size // 2 // self._smallest) * self._smallest

    def _empty_cache(self) -> None:
        with self._program.launching():
            torch.cuda.empty_cache()

    def _captured(self) -> Replay:
        """Return the model for the current batch size, capturing it first if need be."""
        with self._replay_lock:
            self._loader.load_kernels(input_type(self._program, self.spec))
            if not self._replay:
                (replay := Replay(self._program, self.spec, self._size)).capture()
                self._replay = replay
            return self._replay

    def _answers_agree(self, replay: Replay) -> bool:
        spec, precision = self.spec, self._program.config.precision

        def run(samples: Sequence[Array]) -> Array:
            batch = replay.blank()[: len(samples)]
            self._loader.put(batch, dict(enumerate(samples)))
            if len(samples) == replay.size:
                return replay.run(batch).double().cpu().numpy()
            return Replay(self._program, spec, len(samples)).evaluate(batch).double().cpu().numpy()

        def trial() -> bool:
            with self._loader.lane(), self._program.launching():
                return batching.answers_agree(spec, run, replay.size, precision)

        if spec.graph.secret or replay.size == self._smallest:
            return trial()
        shape = str(spec.preprocessor.sample_shape)
        key = cache.key(spec.graph.digest, precision, torch.__version__, shape)
        return bool(cache.memo(key, trial))


def _default_batch_size(spec: Spec) -> int:
    """Return the usual size, or for larger pictures the power of two that takes no more memory."""
    fitting = _USUAL_BATCH * _USUAL_VALUES / math.prod(spec.preprocessor.sample_shape)
    return min(_USUAL_BATCH, 1 << int(math.log2(max(1, fitting))))
