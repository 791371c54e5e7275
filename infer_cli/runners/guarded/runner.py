"""The runner that classifies in low precision, and runs the close calls again in a higher one."""

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from infer_cli.errors import ImageError
from infer_cli.precision.close_calls import DriftWatch, Margins
from infer_cli.runners.decoders import DecoderPool
from infer_cli.runners.guarded.stages import Stage
from infer_cli.runners.local import to_results
from infer_cli.runners.loop import LoopRunner
from infer_cli.runners.processes import decode_ahead, task_size
from infer_cli.runners.runner import BatchPlan, RunOptions
from infer_cli.sources.source import Source
from infer_cli.spec.quick import QuickForm
from infer_cli.spec.results import Ranking, Result
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

# Besides the close calls, one image in so many is checked: by the next stage, and by fp32.
_INT8_CHECKED_EVERY, _CHECKED_IN_FP32_EVERY = 32, 256
_IMAGES_AHEAD_PER_WORKER = 24  # So that the others have work while one image is run again.


@dataclass
class GuardedStage:
    """A quick stage, and the margins within which its answers go on to the next."""

    stage: Stage
    margins: Margins
    watch: DriftWatch


class GuardedRunner(LoopRunner):
    """`quick` may be empty. `reference` computes in fp32, from the usual pixels.

    `on_drift` is called if the margins turn out too narrow for this job's images.
    """

    def __init__(
        self,
        spec: Spec,
        form: QuickForm,
        quick: Sequence[tuple[Stage, Margins]],
        reference: Stage,
        pool: DecoderPool,
        plan: BatchPlan,
        options: RunOptions,
        on_drift: Callable[[], object],
    ) -> None:
        super().__init__(plan, options)
        self._spec, self._form, self._reference, self._pool = spec, form, reference, pool
        self._quick = [GuardedStage(*pair, DriftWatch(spec)) for pair in quick]
        self._stages = [*(stage for stage, _ in quick), reference]
        self._on_drift, self._lock, self._count = on_drift, threading.Lock(), itertools.count()
        self.readers, self.task_size = plan.workers, task_size(spec, plan.batch_size)
        self.tasks_ahead = max(self.tasks_ahead, _IMAGES_AHEAD_PER_WORKER // self.task_size)

    def prefetch(self, batch: Sequence[Source]) -> list[Source]:
        return decode_ahead(
            batch, self._form.quick if self._quick else self._form.usual, self._pool
        )

    def classify(self, batch: Sequence[Source], options: RunOptions) -> list[Result]:
        spec, quick = self._spec, self._quick
        decoded = [s.to_sample(self._form.quick if quick else self._form.usual) for s in batch]
        outcomes: list[Ranking | ImageError] = [
            x if isinstance(x, ImageError) else () for x in decoded
        ]
        samples = {n: x for n, x in enumerate(decoded) if not isinstance(x, ImageError)}
        if samples:
            rows = (quick[0].stage if quick else self._reference).rows([*samples.values()])
            if quick:
                rows = self._guarded(
                    quick, rows, [(batch[n], x) for n, x in samples.items()], options
                )
            top_k = min(options.top_k, spec.output.classes or options.top_k)
            for number, ranking in zip(samples, spec.head.rank(rows, top_k, spec.labels)):
                outcomes[number] = ranking
        return to_results(batch, outcomes, options.min_score)

    def release(self) -> None:
        self._pool.close()
        for stage in self._stages:
            stage.close()

    def _guarded(
        self,
        quick: list[GuardedStage],
        rows: Array,
        images: list[tuple[Source, Array]],
        options: RunOptions,
    ) -> Array:
        """Return the first stage's rows, with each close call's replaced by a better one."""
        first, later = quick[0], quick[1:]
        rows = np.array(rows, np.float64)
        close = first.margins.are_close(self._spec, rows, options.min_score).tolist()
        for row, is_close, (source, sample) in zip(rows, close, images):
            number = next(self._count)
            in_fp32 = number % _CHECKED_IN_FP32_EVERY == 0
            if (
                is_close
                or in_fp32
                or (first.stage.engine.int8 and number % _INT8_CHECKED_EVERY == 0)
            ):
                better = self._better_row([] if in_fp32 else later, source, sample, options)
                if better is None:
                    continue
                self._watch(first, row, better)
                if in_fp32 and is_close and later:  # The result must not depend on being checked.
                    better = self._better_row(later, source, sample, options)
                if better is not None and (is_close or better.argmax() != row.argmax()):
                    row[:] = better
        return rows

    def _better_row(
        self, stages: list[GuardedStage], source: Source, sample: Array, options: RunOptions
    ) -> "Array | None":
        """Try the stages in turn, and then fp32. None means that the file has since been spoilt."""
        for guarded in stages:
            rows = guarded.stage.rows([sample])
            if not guarded.margins.are_close(self._spec, rows, options.min_score)[0]:
                return np.asarray(rows[0])
        has_usual_pixels = self._form.usual is self._form.quick
        usual = sample if has_usual_pixels else source.to_sample(self._form.usual)
        return None if isinstance(usual, ImageError) else self._reference.rows([usual])[0]

    def _watch(self, guarded: GuardedStage, row: Array, better: Array) -> None:
        """If a stage has drifted, give up int8, or widen the margins of any other."""
        if not (factor := guarded.watch.drift(guarded.margins, row, better)):
            return
        with self._lock:
            if not guarded.stage.engine.int8:
                guarded.margins = guarded.margins.widened(factor)
            elif guarded in self._quick:
                self._quick = self._quick[1:]
                instead = (self._quick[0].stage if self._quick else self._reference).engine.name
                drifts = "int8 drifts from fp32 on these images"
                note(f"{drifts}, so the job falls back to {instead}; the next one quantises anew")
        self._on_drift()
