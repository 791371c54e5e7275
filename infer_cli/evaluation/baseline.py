"""Comparing each image's class with an earlier run's records."""

import base64
import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.errors import Error
from infer_cli.evaluation.moved import old_root
from infer_cli.evaluation.reading import read_text
from infer_cli.jobs.state import is_unfinished
from infer_cli.jobs.writers.csv import from_cell
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source
from infer_cli.spec.labels import Labels
from infer_cli.spec.results import Result
from infer_cli.support.notes import note


class BaselineRecord(NamedTuple):
    path: str
    answer: int | None  # None if the image failed.
    label: str | None
    score: float | None = None


def read(
    path: Path, root: str, sources: Sequence[Source], selection: Selection, encoding: str | None
) -> dict[str, BaselineRecord]:
    """Return the baseline's records by key, wherever the images were when it was made."""
    if is_unfinished(path):
        raise Error(f"the baseline {path} is from a run that did not finish", hint="--resume it")
    records = {_parts(record.path): record for record in _parse_records(path, encoding)}
    answered = (parts for parts, record in records.items() if record.answer is not None)
    here = {tuple(source.key.split("/")) for source in sources}
    if (start := old_root(answered, here, _parts(os.path.abspath(root)))) is None:
        first = f"; its first is {next(iter(records.values())).path}" if records else ""
        hint = "make it with infer-cli classify on the same folder"
        raise Error(f"the baseline {path} has a class for none of these images{first}", hint=hint)
    kept = {}
    for parts, record in records.items():
        inner = parts[len(start) :] if parts[: len(start)] == start else ("..", *parts)
        relative = "/".join(inner)
        if inner in here or selection.takes_file(relative, os.path.join(root, relative)):
            kept[relative] = record
    return kept


def _parts(path: str) -> tuple[str, ...]:
    """Split a path, which may have been written on Windows."""
    from_windows = "/" not in path or re.match(r"[A-Za-z]:[\\/]", path)
    parts = re.split(r"[\\/]" if from_windows else "/", path)
    return tuple(part for part in parts if part not in ("", "."))


def _parse_records(path: Path, encoding: str | None) -> Iterator[BaselineRecord]:
    content, line = read_text(path, "baseline", encoding), 0
    try:
        if content.startswith("path,index,"):
            for row in (rows := csv.DictReader(io.StringIO(content, newline=""))):
                line = rows.line_num
                if row["index"] != "index":  # Shards that were joined bring a header each.
                    index = int(row["index"]) if row["index"] else None
                    label = from_cell(row["label"]) or None
                    yield BaselineRecord(from_cell(row["path"]), index, label, _score(row))
            return
        for line, data in enumerate(content.split("\n"), 1):  # noqa: B007
            if data.strip():
                row = json.loads(data)
                raw = base64.b64decode(row.get("path_bytes", ""))
                index = None if "error" in row else int(row["index"])
                name = os.fsdecode(raw) or str(row["path"])
                yield BaselineRecord(name, index, row.get("label"), _score(row))
    except (ValueError, KeyError, TypeError, AttributeError, csv.Error):
        hint = "make it with infer-cli classify FOLDER -o baseline.jsonl"
        raise Error(f"line {line} of the baseline {path} is not a record", hint=hint) from None


def _score(row: Mapping[str, Any]) -> float | None:
    with suppress(KeyError, TypeError, ValueError):  # People edit these files.
        return float(row["score"])
    return None


def compare(
    before: Mapping[str, BaselineRecord], results: Mapping[Source, Result], labels: Labels
) -> dict[str, Any]:
    """List the images whose class differs from the baseline's, or that are now missing."""
    now = {source.key: result for source, result in results.items()}
    names = _comparable_names(before.values(), labels)

    def has_changed(record: BaselineRecord, result: Result) -> bool:
        if names is None or record.answer is None:
            return result.index != record.answer
        is_shared = names[record.label] > 1
        return result.label != record.label or (is_shared and result.index != record.answer)

    changes = [
        {
            "path": result.path if result else record.path,
            "before_index": record.answer,
            "before_label": record.label,
            "index": result.index if result else None,
            "label": result.label if result else None,
            "error": result.error if result else "missing",
        }
        for relative, record in before.items()
        if (result := now.get(relative)) is None or has_changed(record, result)
    ]
    new = len(set(now) - set(before))
    return {"compared": len(before), "changed": len(changes), "new": new, "changes": changes}


def _comparable_names(
    records: Iterable[BaselineRecord], labels: Labels
) -> Counter[str | None] | None:
    """Count the model's classes of each name. Return None if the baseline has other names.

    Records show only the names that were answers, so those stand for the baseline's whole list.
    """
    names = Counter[str | None](labels.names)
    for record in records:
        if record.answer is None or record.label in names:
            continue
        if record.label != labels[record.answer]:  # An unnamed class goes by its index.
            other = f"the baseline's label {record.label!r} is not one of the model's"
            note(f"{other}, so classes are compared by index and not by name")
            return None
    return names
