"""Records as a Parquet table, with a column for each field that a JSON record can have."""

import itertools
import json
from collections.abc import Iterable
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from infer_cli.jobs.writers.jsonl import JsonlWriter

_ROWS_IN_A_GROUP = 8192


class ParquetWriter(JsonlWriter):
    def assemble(self, lines: Iterable[bytes], file: IO[bytes]) -> None:
        best = {"index": pa.int64(), "label": pa.string(), "score": pa.float64()}
        columns = {"path": pa.string(), **best, "top": pa.list_(pa.struct(best))}
        columns |= {"unsure": pa.bool_()} if self.marks_unsure else {}
        columns |= dict.fromkeys(("error", "error_kind", "path_bytes"), pa.string())
        known = {"known_index": pa.int64(), "known_labels": pa.list_(pa.string())}
        columns |= {name: known.get(name, pa.string()) for name in self.known_fields("")}
        schema, records = pa.schema(columns), map(json.loads, lines)
        with pq.ParquetWriter(file, schema) as writer:
            while group := list(itertools.islice(records, _ROWS_IN_A_GROUP)):
                writer.write_table(pa.Table.from_pylist(group, schema))
