"""An output that is of use only when it is complete, and so appears whole or not at all."""

import tempfile
from pathlib import Path

from infer_cli.errors import Error
from infer_cli.jobs.options import JobOptions
from infer_cli.jobs.output import Output
from infer_cli.support import files
from infer_cli.support.notes import note


class WholeOutput(Output):
    """The records wait in a temporary file that has no name, and so outlives no run."""

    def __init__(self, options: JobOptions, format: str) -> None:
        super().__init__(options, format)
        if format == "parquet" and self.on_terminal:
            raise Error("Parquet is not for a terminal", hint="add -o results.parquet")
        self._lines = tempfile.TemporaryFile()  # noqa: SIM115

    def end(self, complete: bool) -> None:
        if not complete:
            note(f"the run was stopped, so {self.path or 'the output'} is not written")
            return
        self._lines.seek(0)
        with files.replacing(self.path or Path("/dev/stdout")) as file:
            self._writer.assemble(self._lines, file)

    def _open(self) -> None:
        pass

    def _close(self) -> None:
        self._lines.close()

    def _write(self, text: str) -> None:
        files.write_whole(self._lines.fileno(), text.encode(), "the records to a temporary file")
