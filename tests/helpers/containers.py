"""Archives and tables of small pictures, made by the libraries that people make them with."""

import io
import json
import sys
import tarfile
import zipfile
from importlib import import_module
from pathlib import Path

import numpy as np
from common import BLUE, GREEN, RED, encoded

COLORS = {"red": RED, "green": GREEN, "blue": BLUE}
ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
COMPRESSORS = {"gz": "gzip", "bz2": "bz2", "xz": "lzma", "zst": ZSTD}


def picture(label, seed=0, side=12):
    """Noise makes each one different, and hard to compress."""
    noise = np.random.default_rng(seed).integers(-20, 20, (side, side, 3))
    return encoded(np.uint8(COLORS[label] + noise))


def by_class(each=3, side=12, around=""):
    numbered = enumerate((label, n) for label in sorted(COLORS) for n in range(each))
    return {
        f"{around}{label}/{n:03}.png": picture(label, seed, side) for seed, (label, n) in numbered
    }


class _Pipe(io.BytesIO):
    """zipfile puts the sizes after the data if it cannot go back."""

    def seek(self, *arguments):
        raise OSError


def packed(name, members, method=zipfile.ZIP_DEFLATED):
    """Return the archive that `name` calls for. `members` are by path, or pairs."""
    members = members.items() if isinstance(members, dict) else members
    if name.endswith(".zip"):
        with zipfile.ZipFile(
            file := _Pipe() if "streamed" in name else io.BytesIO(), "w", method
        ) as z:
            for path, data in members:
                z.writestr(path, data)
        return file.getvalue()
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for path, data in members:
            info = tarfile.TarInfo(path)
            if isinstance(data, tuple):
                info.type, info.linkname, data = *data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    module = COMPRESSORS.get(name.rpartition(".")[2])
    return import_module(module).compress(file.getvalue()) if module else file.getvalue()


def save_archive(name, members, **settings):
    Path(name).write_bytes(packed(name, members, **settings))
    return name


def table(images, labels, names=None, **settings):
    """Return a Parquet file as Hugging Face's `datasets` writes one."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    features = {"img": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    rows = pa.table({"img": [{"bytes": data, "path": None} for data in images], "label": labels})
    if names:
        rows = rows.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    pq.write_table(rows, file := io.BytesIO(), **{"row_group_size": 4} | settings)
    return file.getvalue()


def column(rows, key):
    return [row.get(key) for row in rows]
