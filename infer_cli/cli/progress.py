"""What a person at a terminal sees while work goes on: failures, a progress bar, and a summary."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from infer_cli.cli import console
from infer_cli.devices.registry import display_name
from infer_cli.errors import Error
from infer_cli.jobs.job import Job, Results
from infer_cli.runners.runner import FinishedBatch
from infer_cli.support.text import plural

_QUIET_SECONDS = 1.0


def run_with_progress(job: Job, done: str = "classified") -> Results:
    """`done` is the word for the images that succeed, in the last line."""
    with closing(_JobBar(job)) as bar, closing(job.run(bar.around_writing)) as results:
        yield from results
    _summarize(job, done)


class _Bar:
    """A tqdm bar that may never be shown, in which case tqdm is not imported."""

    _bar: Any = None
    failures = 0

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def failure(self, name: str, reason: str) -> None:
        self.failures += 1
        if self._bar is not None:
            self._bar.clear()
        console.say("error", f"{name}: {reason}")


class StageBars(_Bar):
    """One bar after another, for work that goes in stages."""

    def begin(self, name: str, total: int) -> Callable[[], object]:
        """Start a stage, and return what to call after each of its steps."""
        if not _on_terminal():
            return lambda: None
        from tqdm import tqdm

        self.close()
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        self._bar = bar = tqdm(desc=name, total=total, leave=False, bar_format=layout)
        return bar.update


class _JobBar(_Bar):
    """It appears once a job has taken a second. The sources are counted in the background."""

    def __init__(self, job: Job) -> None:
        self._job, self._wanted = job, _on_terminal()
        self._total: int | None = None

    @contextmanager
    def around_writing(self, batch: FinishedBatch) -> Iterator[None]:
        """Report failures, and take the bar off the screen while records are written there."""
        failures = [result for _, result in batch if result.error]
        for result in failures:
            self.failure(result.path, str(result.error))
        if self._bar is not None and self._job.output.on_terminal:
            self._bar.clear()
        yield
        if self._wanted and time.monotonic() - self._job.start_time > _QUIET_SECONDS:
            self._advance(len(batch))
            if failures or self._job.output.on_terminal:
                self._bar.refresh()

    def _advance(self, count: int) -> None:
        if self._bar is None:
            from tqdm import tqdm

            before = self._job.counts["classified"] + self._job.counts["failed"] - count
            self._bar = tqdm(initial=before, unit=" images", leave=False, smoothing=0.05)
            threading.Thread(target=self._count, daemon=True).start()
        if self._total is not None:
            self._bar.total = self._total - self._job.reused
        self._bar.update(count)

    def _count(self) -> None:
        with suppress(Error):
            self._total = self._job.count_sources()


def _on_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


def _summarize(job: Job, done: str) -> None:
    counts, seconds = job.counts, time.monotonic() - job.start_time
    tried = counts["classified"] + counts["failed"]
    if passed_over := job.finder and job.finder.selection.passed_over_text():
        console.say("note", passed_over)
    if _on_terminal() and (tried > 1 or job.reused):
        parts = {"unsure": counts["unsure"], "failed": counts["failed"], "done before": job.reused}
        more = "".join(f", {count:,} {what}" for what, count in parts.items() if count)
        rate = f"{seconds:.1f} s, {tried / seconds:,.1f} a second"
        device = display_name(job.runner.plan.device, job.runner.plan.runs_on)
        classified = plural(counts["classified"], "image")
        console.say("done", f"{classified} {done}{more} ({rate}, {device})")
