"""The table of record formats. docs/formats.md describes each one, with its escaping."""

from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import Error


class RecordFormat(NamedTuple):
    writer: str  # The `Writer` class, which is imported when it is used.
    endings: tuple[str, ...] = ()
    resumable: bool = False
    is_whole: bool = False  # Whether the file can be read only once it is complete.
    needs: tuple[str, str] | None = None  # A module, and the extra that brings it.


FORMATS = {
    "text": RecordFormat("infer_cli.jobs.writers.text:TextWriter", (".txt", ".tsv")),
    "jsonl": RecordFormat("infer_cli.jobs.writers.jsonl:JsonlWriter", (".jsonl", ".ndjson"), True),
    "csv": RecordFormat("infer_cli.jobs.writers.csv:CsvWriter", (".csv",), True),
    "json": RecordFormat("infer_cli.jobs.writers.json:JsonWriter", (".json",), is_whole=True),
    "parquet": RecordFormat(
        "infer_cli.jobs.writers.parquet:ParquetWriter",
        (".parquet",),
        is_whole=True,
        needs=("pyarrow", "parquet"),
    ),
    "mindspore": RecordFormat("infer_cli.jobs.writers.text:MindSporeWriter"),
}


def format_for(output: Path) -> str:
    """Return the name of the format that a file's ending implies."""
    by_ending = {ending: name for name, format in FORMATS.items() for ending in format.endings}
    if name := by_ending.get(output.suffix.lower()):
        return name
    hint = f"end it in {', '.join(by_ending)}, or give --format"
    raise Error(f"cannot tell the format from the name {output}", hint=hint)
