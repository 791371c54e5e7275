"""Records as one JSON array."""

from collections.abc import Iterable
from typing import IO

from infer_cli.jobs.writers.jsonl import JsonlWriter


class JsonWriter(JsonlWriter):
    def assemble(self, lines: Iterable[bytes], file: IO[bytes]) -> None:
        file.write(b"[")
        for number, line in enumerate(lines):
            file.write((b",\n" if number else b"\n") + line.rstrip(b"\n"))
        file.write(b"\n]\n")
