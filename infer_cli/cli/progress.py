"""What a person at a terminal sees while a job runs: failures, a progress bar, and a summary."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from infer_cli.cli import console
from infer_cli.devices.registry import display_name
from infer_cli.errors import Error
from infer_cli.jobs.job import Job
from infer_cli.runners.loop import Done
from infer_cli.support.text import plural

_QUIET_SECONDS = 1.0


class Progress:
    """`everything` gives the sources once more, to be counted while the run is already going."""

    def __init__(self, job: Job, everything: Callable[[], Iterable[object]] | None) -> None:
        self._job, self._everything = job, everything
        self._on_terminal = bool(sys.stderr and sys.stderr.isatty())
        self._start = time.monotonic()
        self._bar: Any = None
        self._total: int | None = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @contextmanager
    def around_output(self, done: Done) -> Iterator[None]:
        """Take the bar off the screen while anything else is written there."""
        failures = [result for _, result in done if result.error]
        to_screen = self._job.output and not self._job.output.path and os.isatty(console.STDOUT)
        if hidden := self._bar is not None and (failures or to_screen):
            self._bar.clear()
        for result in failures:
            console.say("error", f"{result.path}: {result.error}")
        yield
        if self._on_terminal and time.monotonic() - self._start > _QUIET_SECONDS:
            self._advance(len(done), redraw=bool(hidden))

    def _advance(self, count: int, redraw: bool) -> None:
        if self._bar is None:
            from tqdm import tqdm

            tried = self._job.counts["classified"] + self._job.counts["failed"]
            self._bar = tqdm(initial=tried - count, unit=" images", leave=False, smoothing=0.05)
            threading.Thread(target=self._count, daemon=True).start()
        if self._total is not None:
            self._bar.total = self._total - self._reused
        self._bar.update(count)
        if redraw:
            self._bar.refresh()

    def _count(self) -> None:
        with suppress(Error):
            if self._everything:
                self._total = sum(source is not None for source in self._everything())

    @property
    def _reused(self) -> int:
        output = self._job.output
        return output.earlier.reused if output and output.earlier else 0

    def summarize(self) -> None:
        counts, seconds = self._job.counts, time.monotonic() - self._start
        tried = counts["classified"] + counts["failed"]
        if passed := self._job.finder.passed_over:
            console.say(
                "note", f"passed over {plural(passed, 'file')}: hidden, left out or no image"
            )
        if self._on_terminal and (tried > 1 or self._reused):
            parts = {
                "unsure": counts["unsure"],
                "failed": counts["failed"],
                "done before": self._reused,
            }
            more = "".join(f", {count:,} {what}" for what, count in parts.items() if count)
            rate = f"{seconds:.1f} s, {tried / seconds:,.1f} a second"
            device = display_name(self._job.plan.device, self._job.plan.runs_on)
            console.say(
                "done",
                f"{plural(counts['classified'], 'image')} classified{more} ({rate}, {device})",
            )
