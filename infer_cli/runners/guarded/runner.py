"""The runner that classifies in low precision, and runs the close calls again in a higher one."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from infer_cli.errors import ImageError
from infer_cli.precision.close_calls import Margins
from infer_cli.precision.decisions import decision_of
from infer_cli.precision.drift import Check, DriftWatch, SpotChecks
from infer_cli.runners.decoders import DecoderPool
from infer_cli.runners.guarded.stages import Stage
from infer_cli.runners.local import to_results
from infer_cli.runners.loop import LoopRunner
from infer_cli.runners.processes import decode_ahead, task_size
from infer_cli.runners.runner import BatchPlan, RunOptions
from infer_cli.sources.source import Source
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.spec.quick import QuickForm
from infer_cli.spec.results import Answer, Result
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

_IMAGES_AHEAD_PER_WORKER = 24  # So that the others have work while one image is run again.


class _Image(NamedTuple):
    source: Source
    sample: Array


@dataclass(eq=False)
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
        self._on_drift, self._lock, self._spot_checks = on_drift, threading.Lock(), SpotChecks()
        self.readers, self.task_size = plan.workers, task_size(spec, form.quick, plan.batch_size)
        self.tasks_ahead = max(self.tasks_ahead, _IMAGES_AHEAD_PER_WORKER // self.task_size)

    def prefetch(self, batch: Sequence[Source]) -> list[Source]:
        return decode_ahead(batch, self._preprocessor(self._quick), self._pool)

    def classify(self, batch: Sequence[Source], options: RunOptions) -> list[Result]:
        spec, quick = self._spec, self._quick
        decoded = [source.to_sample(self._preprocessor(quick)) for source in batch]
        images = [_Image(s, x) for s, x in zip(batch, decoded) if not isinstance(x, ImageError)]
        rankings: Sequence[Answer] = []
        if images:
            rows = self._rows(quick, images, options.min_score)
            if quick is not self._quick:  # int8 has drifted meanwhile, so these may be wrong too.
                return self.classify(batch, options)
            top_k = min(options.top_k, spec.classes or options.top_k)
            rankings = spec.head.rank(rows, top_k, spec.labels)
        in_order = iter(rankings)
        outcomes = [x if isinstance(x, ImageError) else next(in_order) for x in decoded]
        return to_results(batch, outcomes, options.min_score)

    def release(self) -> None:
        self._pool.close()
        for stage in self._stages:
            stage.close()

    def _preprocessor(self, quick: list[GuardedStage]) -> Preprocessor:
        return self._form.quick if quick else self._form.usual

    def _rows(
        self, quick: list[GuardedStage], images: list[_Image], min_score: float | None
    ) -> Array:
        """Return the first stage's rows, with each close call's replaced by a better one."""
        samples = [image.sample for image in images]
        if not quick:
            return self._reference.rows(samples)
        first, *later = quick
        rows = np.array(first.stage.rows(samples), np.float64)
        close = first.margins.are_close(self._spec, rows, min_score).tolist()
        for row, is_close, image in zip(rows, close, images):
            check = self._spot_checks.next(image.sample, first.stage.engine.int8)
            if not (is_close or check):
                continue
            stages = [] if check is Check.IN_FP32 and not is_close else later
            if (better := self._better_row(stages, image, min_score)) is not None:
                self._watch(first, row, better)
                if is_close or not decision_of(self._spec).agree(better[None], row[None])[0]:
                    row[:] = better
        return rows

    def _better_row(
        self, stages: list[GuardedStage], image: _Image, min_score: float | None
    ) -> "Array | None":
        """Try the stages in turn, and then fp32. None means that the file has since been spoilt."""
        for guarded in stages:
            rows = guarded.stage.rows([image.sample])
            if not guarded.margins.are_close(self._spec, rows, min_score)[0]:
                return np.asarray(rows[0])
        usual = image.source.to_sample(self._form.usual)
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
