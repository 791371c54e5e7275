"""Reading an earlier run's records, as a baseline to compare with."""

import base64
import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.errors import Error, install_hint
from infer_cli.evaluation.moved import old_root
from infer_cli.evaluation.reading import read_text
from infer_cli.jobs.state import is_unfinished, settings_of_output
from infer_cli.jobs.writers.csv import from_cell, from_list_cell
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source
from infer_cli.sources.urls import public_name
from infer_cli.spec.results import Prediction, Ranking
from infer_cli.spec.spec import Spec
from infer_cli.spec.thresholds import can_be_multi_label

UNKNOWN_INDEX = -1  # The column `labels` of a CSV has only names.


class BaselineRecord(NamedTuple):
    path: str
    top: Ranking = ()  # Empty if the image failed.
    unsure: bool = False
    has_all_labels: bool = False
    """Whether it has the form of a multi-label record, whose `top` holds all that were given."""


def read(
    path: Path, root: str, sources: Sequence[Source], selection: Selection, encoding: str | None
) -> dict[str, BaselineRecord]:
    """Return the baseline's records by key, wherever the images were when it was made."""
    if is_unfinished(path):
        raise Error(f"the baseline {path} is from a run that did not finish", hint="--resume it")
    root, records = (
        public_name(root),
        {_parts(record.path): record for record in _parse_records(path, encoding)},
    )
    answered = (parts for parts, record in records.items() if record.top)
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


def require_its_threshold(records: Mapping[str, BaselineRecord], path: Path, spec: Spec) -> None:
    """Refuse to compare only the best labels of a baseline that was made to hold them all."""
    if spec.is_multi_label or not can_be_multi_label(spec):
        return
    threshold = (settings_of_output(path) or {}).get("threshold")
    answers = [record.top for record in records.values() if record.top]
    has_lists = any(p.index == UNKNOWN_INDEX for top in answers for p in top)
    if threshold is not None or has_lists or len({*map(len, answers)}) > 1:
        hint = f"give --threshold {threshold}" if threshold else "give the same --threshold"
        raise Error(f"the baseline {path} was made with --threshold", hint=hint)


def _parts(path: str) -> tuple[str, ...]:
    """Split a path, which may have been written on Windows."""
    from_windows = "/" not in path or re.match(r"[A-Za-z]:[\\/]", path)
    parts = re.split(r"[\\/]" if from_windows else "/", path)
    return tuple(part for part in parts if part not in ("", "."))


def _parse_records(path: Path, encoding: str | None) -> Iterator[BaselineRecord]:
    if path.suffix.lower() == ".parquet":
        yield from _from_parquet(path)
        return
    content, line = read_text(path, "baseline", encoding), 0
    try:
        if content.lstrip().startswith("["):
            line = 1
            yield from map(_from_json, json.loads(content))
            return
        if content.startswith("path,index,"):
            for row in (rows := csv.DictReader(io.StringIO(content, newline=""))):
                line = rows.line_num
                if row["index"] != "index":  # Shards that were joined bring a header each.
                    yield _from_csv(row)
            return
        for line, data in enumerate(content.split("\n"), 1):  # noqa: B007
            if data.strip():
                yield _from_json(json.loads(data))
    except (ValueError, KeyError, TypeError, AttributeError, csv.Error):
        hint = "make it with infer-cli classify FOLDER -o baseline.jsonl"
        raise Error(f"line {line} of the baseline {path} is not a record", hint=hint) from None


def _from_parquet(path: Path) -> Iterator[BaselineRecord]:
    if not find_spec("pyarrow"):
        raise Error("Parquet needs pyarrow, which is not installed", hint=install_hint("parquet"))
    import pyarrow
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches():
            for row in batch.to_pylist():
                yield _from_json({key: value for key, value in row.items() if value is not None})
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise Error(f"cannot read the baseline {path} as a table of records: {error}") from None


def _from_csv(row: Mapping[str, Any]) -> BaselineRecord:
    name = from_cell(row["path"])
    if not row["index"]:
        return BaselineRecord(name)
    best = Prediction(int(row["index"]), from_cell(row["label"]), _score(row))
    others = from_list_cell(row.get("labels", ""))[1:]
    top = (best, *(Prediction(UNKNOWN_INDEX, label, None) for label in others))
    return BaselineRecord(name, top, row.get("unsure", "").lower() == "true", "labels" in row)


def _from_json(row: Mapping[str, Any]) -> BaselineRecord:
    name = os.fsdecode(base64.b64decode(row.get("path_bytes", ""))) or str(row["path"])
    if "error" in row:
        return BaselineRecord(name)
    entries = [row, *row.get("top", [])[1:]]
    top = tuple(Prediction(int(e["index"]), e.get("label", ""), _score(e)) for e in entries)
    return BaselineRecord(name, top, bool(row.get("unsure")), "unsure" in row)


def _score(row: Mapping[str, Any]) -> float | None:
    with suppress(KeyError, TypeError, ValueError):  # People edit these files.
        return float(row["score"])
    return None
