"""Trying an engine on a job's own images: how quick it is, and how far it strays from fp32."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from infer_cli.errors import DeviceError, ModelError
from infer_cli.precision.close_calls import Margins
from infer_cli.precision.decisions import decision_of
from infer_cli.runners.guarded.choice import Engine
from infer_cli.runners.guarded.stages import Stages
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

_LEAST_SECONDS, _MOST_ROUNDS = 0.2, 5


class Trial(NamedTuple):
    """How one engine did."""

    engine: Engine
    margins: Margins
    seconds: float  # For one image on one stream.
    close_share: float

    def cost(self, again: float) -> float:
        """The mean seconds for an image, if a close call takes `again` seconds more."""
        return self.seconds + self.close_share * again


class Trials:
    """`usual` and `quick` are samples of the same images. onnxruntime's answers are the truth."""

    def __init__(
        self,
        spec: Spec,
        stages: Stages,
        usual: Sequence[Array],
        quick: Sequence[Array],
        threads: int,
    ) -> None:
        self._spec, self._stages, self._threads = spec, stages, threads
        self._usual, self._quick = usual, quick
        self.onnxruntime = Engine("cpu", "fp32", spec.input.batch or 1)
        self._truth, self.onnxruntime_seconds = self._run(self.onnxruntime, usual)

    def seconds_if_exact(self, engine: Engine) -> float:
        """Time an fp32 engine. Raise if it does not give onnxruntime's outputs."""
        rows, seconds = self._run(engine, self._usual[: max(8, 2 * self._threads)])
        truth = self._truth[: len(rows)]
        tolerance = 1e-3 * np.abs(truth[np.isfinite(truth)]).max(initial=0)
        if rows.shape != truth.shape or not np.allclose(rows, truth, 0, tolerance, equal_nan=True):
            message = f"{engine.device} gives other outputs than cpu for this model"
            raise DeviceError(message, "unsupported", hint="use --device cpu")
        return seconds

    def of(self, engine: Engine) -> Trial:
        """Try a quick engine, without its batch if that fails. Raise if it cannot run the model."""
        alone = engine._replace(batch_size=self.onnxruntime.batch_size)
        try:
            rows, seconds = self._run(engine, self._quick)
        except (DeviceError, ModelError):
            if engine == alone:
                raise
            return self.of(alone)
        if engine != alone and not self._resembles_truth(rows):
            return self.of(alone)  # Some exports have a batch of 1 baked in behind their input.
        margins = Margins.measure(self._spec, self._truth, rows)
        share = float(margins.are_close(self._spec, rows, None).mean())
        return Trial(engine, margins, seconds, share)

    def _resembles_truth(self, rows: Array) -> bool:
        if rows.shape != self._truth.shape:
            return False
        got, truth = map(decision_of(self._spec).logits, (rows, self._truth))
        return bool(np.abs(got - truth).mean() < 0.5 * np.abs(truth - truth.mean(0)).mean())

    def _run(self, engine: Engine, samples: Sequence[Array]) -> tuple[Array, float]:
        """Return the rows of outputs, and the seconds that one core takes for an image.

        That is processor time, which other programs on the machine disturb far less.
        """
        stage, size = self._stages.get(engine), engine.batch_size
        batches = [samples[start : start + size] for start in range(0, len(samples), size)]
        threads, seconds = min(self._threads, len(batches)), list[float]()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(stage.rows, batches[:threads]))  # The first calls allocate.
            while not seconds or (sum(seconds) < _LEAST_SECONDS and len(seconds) < _MOST_ROUNDS):
                start = time.process_time()
                rows = list(pool.map(stage.rows, batches))
                seconds.append(time.process_time() - start)
        return np.concatenate(rows), min(seconds) / (len(batches) * size)
