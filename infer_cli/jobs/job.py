"""`Job`: one run from sources to results. The Python API, `classify` and `eval` all use it."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from infer_cli.devices.context import Context, WithoutCard
from infer_cli.jobs.destinations import check_destinations
from infer_cli.jobs.options import JobOptions
from infer_cli.jobs.output import Output
from infer_cli.jobs.resumable_output import open_output
from infer_cli.jobs.state import Line
from infer_cli.jobs.writers import FORMATS
from infer_cli.jobs.writers.writer import Writer
from infer_cli.runners.runner import Batches, FinishedBatch, Runner, RunOptions, SpecInfo, Workload
from infer_cli.sources.finder import Finder
from infer_cli.sources.source import Source, Sources
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.results import Result, reaching
from infer_cli.support.cpus import usable_cpus
from infer_cli.support.importing import import_object

if TYPE_CHECKING:
    from infer_cli.jobs.filing.filing import Filing
    from infer_cli.jobs.report.page import Report
    from infer_cli.sources.fetched import ReadAhead
    from infer_cli.spec.spec import Spec

_BATCHES_OF_A_LONG_JOB = 8
"""For each thread. A job with fewer gets a runner that is sized for just its images."""
_MOST_LOOKED_AT = 1500  # A guard is tuned on a sample of this many first sources.
_MOST_LAZY, _LAZY_SECONDS = 256, 0.2  # The same for a program's iterator, which may be a camera.

Results = Generator[tuple[Source, Result], None, None]
AroundWriting = Callable[[FinishedBatch], AbstractContextManager[object]]


class JobClassifier(Protocol):
    """The part of `Classifier` that a job uses."""

    model_options: ModelOptions
    context: Context

    @property
    def run_options(self) -> RunOptions: ...

    @property
    def spec(self) -> "Spec": ...

    @property
    def info(self) -> SpecInfo: ...

    def runner_for(self, count: int | None, context: Context) -> Runner: ...

    def may_spare_card(self, context: Context) -> bool: ...

    def runner_for_long_job(self, work: Workload, context: Context) -> Runner | None: ...


class Job:
    """With the `finder` that found the sources, the job stops if one of their folders vanishes.

    `is_lazy` says that the sources may be slow to come, so that few should be waited for.
    """

    def __init__(
        self,
        classifier: JobClassifier,
        sources: Sources,
        options: JobOptions | None = None,
        finder: Finder | None = None,
        is_lazy: bool = False,
    ) -> None:
        self._classifier, self._sources, self.finder = classifier, sources, finder
        self.options, self._is_lazy = options or JobOptions(), is_lazy
        self._filing: Filing | None = None
        self._report: Report | None = None
        self._read_ahead: ReadAhead | None = None
        self.counts: Counter[str] = Counter()
        """How many of this run's results were `classified`, `unsure` and `failed`."""

    def run(self, around_writing: AroundWriting = nullcontext) -> Results:
        """Start the job, raising whatever prevents that, and return its results.

        Each result is yielded once it is safely written. `around_writing` is entered while a batch
        is written, so that a progress bar can make way.
        """
        with ExitStack() as on_failure:
            self.output = on_failure.enter_context(open_output(self.options))
            batches = self._start(self.output)
            on_failure.pop_all()
        return self._results(batches, around_writing)

    @property
    def reused(self) -> int:
        """How many sources have been skipped so far, because an earlier run did them."""
        return self.output.previous.reused if self.output.previous else 0

    @property
    def has_failures(self) -> bool:
        """Whether any image has failed in this run, or could not be given its keywords."""
        return bool(self.counts["failed"] or (self._filing and self._filing.failed_sidecars))

    def count_sources(self) -> int | None:
        """Count all the sources, which may mean a second search. None means it cannot be done."""
        if isinstance(self._sources, list):
            return len(self._sources)
        return self.finder.count() if self.finder else None

    def as_recorded(self, result: Result) -> Result:
        """Return a result without the runners-up that its record does not hold."""
        count = self._top_k
        if self._threshold is not None:
            count = max(1, len(reaching(result.top, self._threshold)))
        return replace(result, top=result.top[:count]) if len(result.top) > count else result

    def _start(self, output: Output) -> Batches:
        """Load the model, start a runner and begin the output. Return the runner's batches."""
        classifier, options = self._classifier, self.options
        if settings := output.earlier_releases_settings:
            classifier.model_options = replace(classifier.model_options, first_run=settings)
        info, self.start_time = classifier.info, time.monotonic()
        if outputs := [path for path in (options.output, options.report) if path]:
            names = self.finder.names if self.finder else []
            check_destinations(outputs, [*names, *classifier.model_options.files, *info.files])
        run = classifier.run_options
        run = run._replace(top_k=info.limit_top_k(run.top_k))
        self._top_k, self._threshold = run.top_k, info.threshold if info.is_multi_label else None
        context = output.check_settings(info, classifier.model_options, run, classifier.context)
        sources = output.pending(self._sources, lambda: classifier.spec)

        sources, all_names = self._start_runner(sources, context, output)

        if options.sort_into or options.xmp:
            from infer_cli.jobs.filing.filing import Filing

            takes_raw = bool(self.finder and self.finder.selection.takes_raw)
            self._filing = Filing(options, info, output.previous, takes_raw)
        if options.report:
            from infer_cli.jobs.report.page import Report

            self._report = Report(classifier.spec)
        if output.format:
            self.writer: Writer = import_object(FORMATS[output.format].writer)(
                top_k=run.top_k,
                marks_unsure=run.min_score is not None,
                is_multi_label=info.is_multi_label,
                known=options.known,
                known_labels=options.known_labels,
                on_terminal=output.on_terminal,
                labels=info.labels,
                classes=info.classes or 1,
                gives_probabilities=classifier.model_options.scores != "raw",
                names=all_names,
            )
            output.begin(self.writer, self.runner)
        batches = self.runner.run(self._with_read_ahead(sources, info.max_bytes))
        if self._filing and self._filing.pairs_raw:
            from infer_cli.jobs.filing.photographs import with_pairs_together

            return with_pairs_together(batches)
        return batches

    def _start_runner(
        self, sources: Sources, context: Context, output: Output
    ) -> tuple[Sources, list[str] | None]:
        """Start a runner that suits the sources. Return them again, and their names if known."""
        classifier, threads = self._classifier, context.threads or usable_cpus()
        batch_size = classifier.run_options.batch_size or classifier.info.batch_size
        long_job = _BATCHES_OF_A_LONG_JOB * threads * batch_size
        first, has_ended, sources = _look_ahead(sources, long_job, self._is_lazy)
        if self.options.may_approximate and classifier.may_spare_card(context):
            from infer_cli.runners import short_jobs

            # A CPU with many cores may finish more images than have been looked at so far.
            most = short_jobs.most_images(classifier.spec, context)
            if not has_ended and len(first) <= most and self._are_quick_to_find(first):
                first, has_ended, sources = _look_ahead(sources, most + 1, is_lazy=False)
            if has_ended and short_jobs.is_short(classifier.spec, context, first):
                context = WithoutCard(context)
        count = len(first) if has_ended and len(first) < long_job else None
        work = Workload(first, len(first) if has_ended else None, self.options.may_approximate)
        if output.previous:  # It goes on as it began.
            work = work._replace(
                may_approximate=False, stages=output.previous.settings.get("stages")
            )
        runner = classifier.runner_for_long_job(work, context)
        self.runner = runner or classifier.runner_for(count, context)
        return sources, [source.name for source in first] if has_ended else None

    def _are_quick_to_find(self, first: list[Source]) -> bool:
        return not self._is_lazy and all(source.reading == "direct" for source in first)

    def _with_read_ahead(self, sources: Sources, max_bytes: int) -> Sources:
        are_direct = isinstance(sources, list) and all(s.reading == "direct" for s in sources)
        if are_direct or self.runner.reads_elsewhere:
            return sources
        from infer_cli.sources.fetched import ReadAhead

        self._read_ahead = ReadAhead(max_bytes)
        return self._read_ahead.sources(sources)

    def _results(self, batches: Batches, around_writing: AroundWriting) -> Results:
        with self.output, closing(batches):
            stopped = False
            for batch in batches:
                if failures := [n for n, (_, result) in enumerate(batch) if result.error]:
                    self._check_roots()
                    if stopped := self.options.fail_fast:
                        batch = batch[: failures[0] + 1]
                self._take(batch, around_writing)
                yield from batch
                if stopped:
                    break
            self._check_roots()
            if self._filing and not stopped:
                self.output.amend(self._filing.file_earlier())
            self.output.end(complete=not stopped)
            self._write_report()

    def _take(self, batch: FinishedBatch, around_writing: AroundWriting) -> None:
        """File a batch's images and write its records. Only then does a move remove anything."""
        recorded = [(source, self.as_recorded(result)) for source, result in batch]
        marks = self._filing.file(recorded) if self._filing else [Line() for _ in batch]
        for (source, whole), (_, result), mark in zip(batch, recorded, marks):
            self.counts["failed" if result.error else "classified"] += 1
            self.counts["unsure"] += result.unsure
            if self._report and whole is not result:  # A resumed job makes its report from these.
                mark["runners_up"] = whole.top[len(result.top) :]
            if self._report and not self.output.previous:
                self._report.add(whole, self._moved(mark) or source, source.version())
            if self._read_ahead:
                self._read_ahead.release(source)
        with around_writing(batch):
            self.output.add(recorded, marks)
        if self._filing:
            self._filing.remove_moved()

    def _moved(self, line: Line) -> Source | None:
        return self._filing.moved(line) if self._filing else None

    def _check_roots(self) -> None:
        if self.finder:
            self.finder.check_roots()

    def _write_report(self) -> None:
        """After a resume, the report covers the earlier results too."""
        if self._report and self.options.report:
            for entry in self.output.previous.entries() if self.output.previous else ():
                source = self._moved(entry.line) or (entry.source if entry.pickled else None)
                self._report.add(entry.with_runners_up, source, entry.line["stamp"])
            self._report.write(self.options.report)


def _look_ahead(
    sources: Sources, at_least: int, is_lazy: bool
) -> tuple[list[Source], bool, Sources]:
    """Return the first sources, whether they are all, and all the sources again.

    This stops at a pause, or once it has `at_least` sources and has looked far or long enough.
    """
    most, seconds = (_MOST_LAZY, _LAZY_SECONDS) if is_lazy else (_MOST_LOOKED_AT, math.inf)
    rest, first, deadline = iter(sources), list[Source](), time.monotonic() + seconds
    for source in rest:
        if source is None:
            return first, False, itertools.chain(first, [None], rest)
        first.append(source)
        if len(first) >= at_least and (len(first) >= most or time.monotonic() > deadline):
            return first, False, itertools.chain(first, rest)
    return first, True, first
