"""The files that `embed` writes. Each is written as the vectors come, so memory stays flat."""

import itertools
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import numpy as np

from infer_cli.errors import Error, install_hint
from infer_cli.support.arrays import Array
from infer_cli.support.text import to_json

Rows = Iterable[tuple[str, Array]]  # Each image's name and vector.
WriteRows = Callable[[Rows, IO[bytes]], None]

_ROWS_IN_A_GROUP = 4096


def writer_for(path: Path | None) -> WriteRows:
    """Choose the format by a file's ending. None stands for stdout."""
    ending = path.suffix.lower() if path else ".jsonl"
    if ending not in _WRITERS:
        hint = f"end the name in {', '.join(_WRITERS)}"
        raise Error(f"the ending of {path} names no format for vectors", hint=hint)
    if ending == ".parquet" and not find_spec("pyarrow"):
        raise Error("Parquet needs pyarrow, which is not installed", hint=install_hint("parquet"))
    return _WRITERS[ending]


def _jsonl(rows: Rows, file: IO[bytes]) -> None:
    for name, vector in rows:
        # Nine digits are the fewest that always give the same float32 back.
        numbers = [float(f"{number:.9g}") for number in vector.tolist()]
        file.write(to_json({"path": name, "embedding": numbers}).encode())


def _npz(rows: Rows, file: IO[bytes]) -> None:
    """An array's header holds its length, so the vectors wait in a temporary file."""
    names, width = [], 0
    with tempfile.TemporaryFile() as vectors, zipfile.ZipFile(file, "w") as archive:
        for name, vector in rows:
            names.append(name)
            width = len(vector)
            vectors.write(vector.astype("<f4").tobytes())
        with archive.open("paths.npy", "w", force_zip64=True) as member:
            np.save(member, np.array(names, str))
        with archive.open("embeddings.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(names), width)}
            np.lib.format.write_array_header_1_0(member, header)
            vectors.seek(0)
            shutil.copyfileobj(vectors, member)


def _parquet(rows: Rows, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({"path": pa.string(), "embedding": pa.list_(pa.float32())})
    pending = iter(rows)
    with pq.ParquetWriter(file, schema) as writer:
        while group := list(itertools.islice(pending, _ROWS_IN_A_GROUP)):
            # Parquet's text is UTF-8, so other bytes in a name are escaped as they are in JSONL.
            names = [json.loads(to_json(name)) for name, _ in group]
            writer.write_table(pa.table([names, [vector for _, vector in group]], schema=schema))


_WRITERS: dict[str, WriteRows] = {".jsonl": _jsonl, ".npz": _npz, ".parquet": _parquet}
