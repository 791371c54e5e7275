"""Timing one setting of device, threads and batch size. docs/formats.md gives the keys."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from infer_cli.devices.choosing import choose
from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.errors import ImageError
from infer_cli.jobs import writers
from infer_cli.runners.local import LocalEngine
from infer_cli.runners.loop import Loop
from infer_cli.runners.runner import Asked
from infer_cli.runners.threads import ranker_for
from infer_cli.sources import reading
from infer_cli.sources.finder import Source
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

_ROUNDS = 3
_FEWEST_CALLS = 5
_MOST_SAMPLE_BYTES = 128 << 20

clock = time.perf_counter


class Measuring:
    """Each figure takes about `seconds`. The images are real ones throughout, since a guarded
    model's time depends on them.
    """

    def __init__(self, spec: Spec, sources: Sequence[Source], seconds: float) -> None:
        self._spec, self._sources, self._seconds = spec, sources, seconds
        self._samples: list[Array] = []
        for source in sources:
            if not isinstance(sample := reading.tensor(spec, source, None), ImageError):
                self._samples.append(sample)
                if len(self._samples) * sample.nbytes > _MOST_SAMPLE_BYTES:
                    break

    def measure(self, context: Context, batch_size: int | None, profile: bool) -> dict[str, Any]:
        start = clock()
        engine = LocalEngine(self._spec, context, Asked(batch_size=batch_size))
        with closing(engine):
            model = engine.model
            prepared = clock()
            engine.ranker.model_call(self._samples[:1])()
            found: dict[str, Any] = {
                "device": model.device,
                "precision": model.precision,
                "threads": engine.threads,
                "streams": engine.streams,
                "batch_size": engine.plan.batch_size,
                "prepare_seconds": prepared - start,
                "first_call_seconds": clock() - prepared,
            }
            # In turn, so that a change in the machine's speed reaches both.
            rates = [(self._model_rate(engine), self._file_rate(engine)) for _ in range(_ROUNDS)]
            found["model_rate"], found["file_rate"] = np.median(rates, 0).tolist()
            found["stages_ms"] = self._stages(engine)
        context = context.pinned_to(model.device, model.precision)
        found |= self._latencies(context, batch_size)
        found["operators"] = self._operators(context, engine) if profile else None
        return found

    def _times(self, call: Callable[[], object], seconds: float) -> list[float]:
        times: list[float] = []
        end = clock() + seconds
        while (start := clock()) < end or len(times) < _FEWEST_CALLS:
            call()
            times.append(clock() - start)
        return times

    def _model_rate(self, engine: LocalEngine) -> float:
        call = engine.ranker.model_call(self._samples)

        def stream(number: int) -> float:
            times = self._times(call, self._seconds / _ROUNDS)
            return engine.plan.batch_size * len(times) / sum(times)

        with ThreadPoolExecutor(streams := min(engine.streams, engine.plan.workers)) as pool:
            return sum(pool.map(stream, range(streams)))

    def _file_rate(self, engine: LocalEngine) -> float:
        """The steady rate: the slope of the count, which the start and the end hardly move."""
        loop, times, counts = Loop(engine, Asked()), [], [0]
        end, least = clock() + self._seconds / _ROUNDS, 2 * loop.window
        endless = enumerate(itertools.cycle(self._sources))
        timely = itertools.takewhile(
            lambda pair: pair[0] < least or pair[0] % loop.window or clock() < end, endless
        )
        record = writers.choose_format("jsonl", 1).record
        with closing(loop.run(source for _, source in timely)) as batches:
            for done in batches:
                counts.append(counts[-1] + len([record(result) for _, result in done]))
                times.append(clock() - end)
        return 1 / float(np.polyfit(counts[1:], times, 1)[0])

    def _stages(self, engine: LocalEngine) -> dict[str, float]:
        """One caller's time for each image, in each stage."""
        size, sources = engine.plan.batch_size, itertools.cycle(self._sources)
        record, spent = writers.choose_format("jsonl", 1).record, defaultdict[str, float](float)
        loop, last = Loop(engine, Asked()), clock()

        def lap(stage: str) -> None:
            nonlocal last
            spent[stage] -= last - (last := clock())

        def one_batch() -> None:
            contents = loop.read_ahead(batch := list(itertools.islice(sources, size)))
            lap("read")
            for source, top in zip(batch, engine.ranker.rank(batch, contents, 1, lap)):
                record(
                    Result(source.path, top) if isinstance(top, tuple) else Result("", (), "", "")
                )
            lap("record")

        images = size * len(self._times(one_batch, self._seconds / 2))
        return {stage: 1000 * seconds / images for stage, seconds in spent.items()}

    def _latencies(self, context: Context, batch_size: int | None) -> dict[str, Any]:
        """One file at a time, with every thread on it, as `classify photo.jpg` runs."""
        engine = LocalEngine(self._spec, context, Asked(batch_size=batch_size), few=1)
        loop = Loop(engine, Asked(), few=1)
        sources = itertools.cycle(self._sources)
        calls: dict[str, Callable[[], object]] = {
            "latency_ms": lambda: list(loop.run(itertools.islice(sources, 1))),
            "model_latency_ms": engine.ranker.model_call(self._samples),
        }
        found = {}
        with closing(engine):
            for name, call in calls.items():
                call()
                times = self._times(call, self._seconds / 2)
                found[name] = {f"p{p}": 1000 * float(np.percentile(times, p)) for p in (50, 90, 99)}
                found[name]["calls"] = len(times)
        return found

    def _operators(self, context: Context, engine: LocalEngine) -> list[dict[str, Any]] | None:
        """From a model of its own, since recording slows it down."""
        spec, size = self._spec, engine.plan.batch_size
        with (
            Model(spec.graph, choose(spec.graph, context, engine.streams, profile=True)) as model,
            closing(
                ranker_for(spec, model, engine.threads, engine.streams, size, checked=True)
            ) as ranker,
        ):
            calls_made = len(self._times(ranker.model_call(self._samples), self._seconds / 2))
            timings = model.executable.timings()
        if timings is None:
            return None
        seconds, calls = defaultdict[str, float](float), Counter[str]()
        for timing in timings:
            seconds[timing.operator] += timing.seconds
            calls[timing.operator] += 1
        total = sum(seconds.values()) or 1
        return [
            {
                "operator": operator,
                "calls": calls[operator] / calls_made,
                "ms": 1000 * spent / (size * calls_made),
                "share": spent / total,
            }
            for operator, spent in sorted(seconds.items(), key=lambda pair: -pair[1])
        ]
