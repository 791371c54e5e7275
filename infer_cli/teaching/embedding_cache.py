"""Images' features on disk, found by the hash of each image's content."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from infer_cli.support import cache
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

_SECONDS_BETWEEN_WRITES = 1.0  # A run that is killed loses no more than this.
_SCHEMA = "CREATE TABLE IF NOT EXISTS features (content TEXT PRIMARY KEY, vector BLOB, sum TEXT)"


class EmbeddingCache:
    """One database for each `key`, and none for None. If it fails, the run goes on without it."""

    def __init__(self, key: str | None) -> None:
        folder = cache.workspace(key) if key else None
        self._path: Path | None = folder / "features.sqlite" if folder else None
        self._database: sqlite3.Connection | None = None
        self._unwritten: list[tuple[str, bytes, str]] = []
        self._last_write = time.monotonic()
        if self._path:
            with self._giving_up_on_failure():
                self._database = sqlite3.connect(self._path, timeout=30)
                self._database.execute(_SCHEMA)

    def get(self, content: str) -> Array | None:
        if self._database:
            with self._giving_up_on_failure():
                query = "SELECT vector, sum FROM features WHERE content = ?"
                row = self._database.execute(query, [content]).fetchone()
                if row and isinstance(row[0], bytes) and cache.digest(content, row[0]) == row[1]:
                    return np.frombuffer(row[0], np.float32)
        return None

    def add(self, content: str, vector: Array) -> None:
        data = vector.tobytes()
        self._unwritten.append((content, data, cache.digest(content, data)))
        if time.monotonic() - self._last_write > _SECONDS_BETWEEN_WRITES:
            self._write()

    def close(self) -> None:
        self._write()
        if self._database:
            self._database.close()

    def _write(self) -> None:
        rows, self._unwritten, self._last_write = self._unwritten, [], time.monotonic()
        if rows and self._database:
            with self._giving_up_on_failure(), self._database as database:
                database.executemany("REPLACE INTO features VALUES (?, ?, ?)", rows)

    @contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            note(f"the features are not cached this time: {error}")
            if self._database:
                self._database.close()
            self._database = None
            if self._path and not isinstance(error, sqlite3.OperationalError):  # It is damaged.
                with suppress(OSError):
                    self._path.unlink()
