"""A temporary SQLite database, which keeps memory flat however many inputs a job has."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from infer_cli.errors import Error


class ScratchDatabase:
    """It lives in a private temporary file. A failure to write that is raised as an `Error`."""

    def __init__(self, *schema: str) -> None:
        self._connection = sqlite3.connect("")
        self._connection.row_factory = sqlite3.Row
        for statement in schema:
            self.execute(statement)

    def execute(self, statement: str, values: Sequence[object] = ()) -> Any:
        """Run a statement, and return its first row, or None."""
        with _storage_errors():
            return self._connection.execute(statement, values).fetchone()

    def rows(self, query: str, values: Sequence[object] = ()) -> Iterator[Any]:
        with _storage_errors():
            yield from self._connection.execute(query, values)


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        hint = "free some space, raise ulimit -f, or set TMPDIR to a folder with room"
        raise Error(f"cannot write a temporary index of the results: {error}", hint=hint) from None
