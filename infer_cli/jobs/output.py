"""Where a job's records go: stdout, a file, or nowhere."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from infer_cli.devices.context import Context
from infer_cli.jobs.options import JobOptions
from infer_cli.jobs.writers.writer import Writer
from infer_cli.runners.runner import FinishedBatch, Runner, SpecInfo
from infer_cli.sources.source import Sources
from infer_cli.support import files

if TYPE_CHECKING:
    from infer_cli.jobs.previous_run import PreviousRun
    from infer_cli.spec.spec import Spec


class Output:
    """Nothing is touched before `begin`, so a job that fails to start leaves the file as it was.

    The methods that do nothing here are for `ResumableOutput`.
    """

    previous: "PreviousRun | None" = None  # What earlier runs have done, if the job resumes them.
    stale_state: Path | None = None
    """The state file of an earlier output of this name, which goes when this one begins."""

    def __init__(self, options: JobOptions, format: str | None) -> None:
        self.path, self.format = options.output, format
        self.on_terminal = bool(format) and not self.path and os.isatty(files.STDOUT)
        self._must_finish = options.must_finish or options.sort_into or options.report
        self._descriptor = files.STDOUT

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._descriptor != files.STDOUT:
            os.close(self._descriptor)

    def check_settings(
        self, info: SpecInfo, top_k: int, min_score: float | None, context: Context
    ) -> Context:
        """Refuse settings that differ from those of a resumed run. Return where to run."""
        return context

    def pending(self, sources: Sources, get_spec: "Callable[[], Spec]") -> Sources:
        """Return the sources that still have to be classified."""
        return sources

    def begin(self, writer: Writer, runner: Runner) -> None:
        self._writer = writer
        if self.stale_state:
            self.stale_state.unlink(missing_ok=True)
        self._open(os.O_TRUNC)
        self._write(writer.header())

    def add(self, batch: FinishedBatch) -> None:
        if self.format:
            self._write("".join(self._writer.record(result) for _, result in batch))

    def end(self, complete: bool) -> None:
        """Finish the output. `complete` is whether every source now has its record."""

    def _open(self, mode: int) -> None:
        if self.path:
            flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0) | mode
            try:
                if files.is_special(self.path):
                    self._descriptor = files.open_special(self.path)
                else:
                    self._descriptor = os.open(self.path, flags, 0o666)
            except OSError as error:
                raise files.cannot_write(self.path, error) from error

    def _write(self, text: str) -> None:
        try:
            files.write_whole(self._descriptor, text.encode(), self.path or "to stdout")
        except BrokenPipeError:
            if not self._must_finish:
                raise
