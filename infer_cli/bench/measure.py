"""Timing one setting of device, threads and batch size. docs/formats.md gives the keys."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from infer_cli.devices.context import Context
from infer_cli.errors import ImageError
from infer_cli.jobs.writers.jsonl import JsonlWriter
from infer_cli.runners.batching import streams_for
from infer_cli.runners.local import LocalRunner
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.starting import start_runner
from infer_cli.sources.source import Source
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.cpus import usable_cpus

_ROUNDS = 3
_FEWEST_CALLS = 5
_MOST_SAMPLE_BYTES = 128 << 20

clock = time.perf_counter


class Benchmark:
    """Each figure takes about `seconds` to measure. Even the model alone runs on the real images,
    since the time of a guarded model depends on them.
    """

    def __init__(self, spec: Spec, sources: Sequence[Source], seconds: float) -> None:
        self._spec, self._sources, self._seconds = spec, sources, seconds
        self._writer = JsonlWriter()
        self._samples: list[Array] = []
        for source in sources:
            if not isinstance(sample := source.to_sample(spec.preprocessor), ImageError):
                self._samples.append(sample)
                if len(self._samples) * sample.nbytes > _MOST_SAMPLE_BYTES:
                    break

    def measure(self, context: Context, batch_size: int | None, profile: bool) -> dict[str, Any]:
        options, threads = RunOptions(batch_size=batch_size), context.threads or usable_cpus()
        streams, start = streams_for(self._spec, threads, batch_size, None), clock()
        with closing(start_runner(self._spec, context, options, None)) as runner:
            prepared, plan = clock(), runner.plan
            runner.model_call(self._samples[:1])()
            figures: dict[str, Any] = {
                "device": plan.device,
                "precision": plan.precision,
                "threads": threads,
                "streams": streams,
                "batch_size": plan.batch_size,
                "prepare_seconds": prepared - start,
                "first_call_seconds": clock() - prepared,
            }
            # The two alternate, so that a change in the machine's speed affects both.
            rounds = range(_ROUNDS)
            rates = [(self._model_rate(runner, streams), self._file_rate(runner)) for _ in rounds]
            figures["model_rate"], figures["file_rate"] = np.median(rates, 0).tolist()
            figures["stages_ms"] = self._stages(runner)
        context = context.pinned_to(plan.device, plan.precision)
        figures |= self._latencies(context, options)
        figures["operators"] = self._operators(context, plan.batch_size) if profile else None
        return figures

    def _model_rate(self, runner: LocalRunner, streams: int) -> float:
        call, streams = runner.model_call(self._samples), min(streams, runner.plan.workers)

        def rate_of_one_stream(number: int) -> float:
            times = _time_calls(call, self._seconds / _ROUNDS)
            return runner.plan.batch_size * len(times) / sum(times)

        with ThreadPoolExecutor(streams) as pool:
            return sum(pool.map(rate_of_one_stream, range(streams)))

    def _file_rate(self, runner: LocalRunner) -> float:
        """Return the steady rate: the slope of count over time, which the two ends hardly move."""
        end, times, counts = clock() + self._seconds / _ROUNDS, [], [0]

        def sources() -> Iterator[Source]:
            endless = itertools.cycle(self._sources)
            yield from itertools.islice(endless, 2 * runner.window)
            while clock() < end:
                yield from itertools.islice(endless, runner.window)

        with closing(runner.run(sources())) as batches:
            for batch in batches:
                records = [self._writer.record(result) for _, result in batch]
                counts.append(counts[-1] + len(records))
                times.append(clock() - end)
        return 1 / float(np.polyfit(counts[1:], times, 1)[0])

    def _stages(self, runner: LocalRunner) -> dict[str, float]:
        """Return the milliseconds that one thread spends on an image in each stage."""
        size, sources = runner.plan.batch_size, itertools.cycle(self._sources)
        spent, last = defaultdict[str, float](float), clock()

        def on_stage(stage: str) -> None:
            nonlocal last
            now = clock()
            spent[stage] += now - last
            last = now

        def one_batch() -> None:
            batch = runner.prefetch(list(itertools.islice(sources, size)))
            on_stage("read")
            for result in runner.classify(batch, runner.options, on_stage):
                self._writer.record(result)
            on_stage("record")

        images = size * len(_time_calls(one_batch, self._seconds / 2))
        return {stage: 1000 * seconds / images for stage, seconds in spent.items()}

    def _latencies(self, context: Context, options: RunOptions) -> dict[str, Any]:
        """Time one file at a time, with every thread on it, as `classify photo.jpg` runs."""
        sources, figures = itertools.cycle(self._sources), {}
        with closing(start_runner(self._spec, context, options, 1)) as runner:
            calls: dict[str, Callable[[], object]] = {
                "latency_ms": lambda: list(runner.run([next(sources)])),
                "model_latency_ms": runner.model_call(self._samples),
            }
            for name, call in calls.items():
                call()
                times = _time_calls(call, self._seconds / 2)
                p50, p90, p99 = (1000 * np.percentile(times, [50, 90, 99])).tolist()
                figures[name] = {"p50": p50, "p90": p90, "p99": p99, "calls": len(times)}
        return figures

    def _operators(self, context: Context, size: int) -> list[dict[str, Any]] | None:
        """Profile on a runner of its own, since recording slows the model down."""
        options = RunOptions(batch_size=size)
        with closing(start_runner(self._spec, context, options, None, profile=True)) as runner:
            batches = len(_time_calls(runner.model_call(self._samples), self._seconds / 2))
            if (timings := runner.model.executable.timings()) is None:
                return None
        seconds, calls = defaultdict[str, float](float), Counter[str]()
        for timing in timings:
            seconds[timing.operator] += timing.seconds
            calls[timing.operator] += 1
        total = sum(seconds.values()) or 1
        return [
            {
                "operator": operator,
                "calls": calls[operator] / batches,
                "ms": 1000 * spent / (size * batches),
                "share": spent / total,
            }
            for operator, spent in sorted(seconds.items(), key=lambda pair: -pair[1])
        ]


def _time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """Call it over and over for about `seconds`, and return how long each call took."""
    times: list[float] = []
    end = clock() + seconds
    while (start := clock()) < end or len(times) < _FEWEST_CALLS:
        call()
        times.append(clock() - start)
    return times
