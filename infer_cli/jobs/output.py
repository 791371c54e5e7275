"""Where a job's records go: stdout, a file, or nowhere."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from infer_cli.devices.context import Context
from infer_cli.errors import Error
from infer_cli.jobs.locked_file import LockedFile
from infer_cli.jobs.options import JobOptions
from infer_cli.jobs.settings import Settings
from infer_cli.jobs.state import Line
from infer_cli.jobs.writers.writer import Writer
from infer_cli.runners.runner import FinishedBatch, Runner, RunOptions, SpecInfo
from infer_cli.sources.source import Sources
from infer_cli.spec.options import ModelOptions
from infer_cli.support import files
from infer_cli.support.notes import note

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
        self._must_finish = (
            options.must_finish or options.sort_into or options.report or options.xmp
        )
        self._file: LockedFile | None = None
        self._stream = files.STDOUT  # Written to if there is no file: stdout, a pipe or a device.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    @property
    def earlier_releases_settings(self) -> Settings | None:
        """Those of a resumed job, if it was begun by a release that guessed otherwise."""
        return None

    def check_settings(
        self, info: SpecInfo, model: ModelOptions, run: RunOptions, context: Context
    ) -> Context:
        """Refuse settings that differ from those of a resumed run. Return where to run."""
        return context

    def pending(self, sources: Sources, get_spec: "Callable[[], Spec]") -> Sources:
        """Return the sources that still have to be classified."""
        return sources

    def begin(self, writer: Writer, runner: Runner) -> None:
        self._writer = writer
        self._open()
        if self.stale_state:
            self.stale_state.unlink(missing_ok=True)
        self._start_afresh()

    def add(self, batch: FinishedBatch, marks: Sequence[Line]) -> None:
        """Write a batch's records. `marks` are further keys for each one's line in the state."""
        if self.format:
            self._write("".join(self._writer.record(result) for _, result in batch))

    def amend(self, lines: Iterable[Line]) -> None:
        """Replace the lines of inputs that earlier runs did, in the state."""

    def end(self, complete: bool) -> None:
        """Finish the output. `complete` is whether every source now has its record."""
        if not (file := self._file):
            return
        if not file.was_cut_short() and not file.path.exists():
            file.restore()
            note(f"{self.path} was removed during the run, and has been written again")
        elif file.was_cut_short() or not file.has_its_name():
            hint = "a JSONL or CSV output would have been made again from its state file"
            raise Error(f"another program overwrote {self.path} during the run", hint=hint)

    def _open(self) -> None:
        if self.path and files.is_special(self.path):
            try:
                self._stream = files.open_special(self.path)
            except OSError as error:
                raise files.cannot_write(self.path, error) from error
        elif self.path:
            self._file = LockedFile(self.path)

    def _close(self) -> None:
        if self._file:
            self._file.close()
        if self._stream != files.STDOUT:
            os.close(self._stream)
        self._file, self._stream = None, files.STDOUT

    def _start_afresh(self) -> None:
        if self._file:
            self._file.truncate(0)
        self._write(self._writer.header())

    def _write(self, text: str) -> None:
        if self._file:
            self._file.append(text.encode())
            return
        try:
            files.write_whole(self._stream, text.encode(), self.path or "to stdout")
        except BrokenPipeError:
            if not self._must_finish:
                raise
