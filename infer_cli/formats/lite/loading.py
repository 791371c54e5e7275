"""What the two loaders share. On a warm run the file is hashed but not parsed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from infer_cli.errors import ModelError
from infer_cli.formats.caching import ModelFiles, converted_graph
from infer_cli.formats.graph import Graph
from infer_cli.formats.lite.flatbuffer import Damaged
from infer_cli.formats.lite.network import Unsupported
from infer_cli.support import cpus

if TYPE_CHECKING:
    from infer_cli.formats.draft import Draft


def load_converted(
    name: str,
    path: Path,
    format: str,
    convert: Callable[[bytes], "Draft"],
    read_documents: Callable[[bytes], dict[str, str]] | None = None,
) -> Graph:
    """Return the Graph of a file, given the functions that read its content."""
    files = ModelFiles()
    digest = files.add([path])

    def draft() -> "Draft":
        from infer_cli.formats.tape import InvalidGraph

        with _explained(path):
            try:
                return convert(path.read_bytes())
            except InvalidGraph as error:
                raise Unsupported(str(error)) from error

    def documents() -> dict[str, str]:
        with _explained(path):
            return read_documents(path.read_bytes()) if read_documents else {}

    variant = "unsigned weights" if cpus.int8_sums_may_overflow() else ""
    return converted_graph(name, format, files, digest, draft, documents, variant)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn a reader's complaints into errors about the file."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Damaged as error:
        message = f"{path} is cut off or damaged: {error}"
        raise ModelError(message, hint="download or convert it again") from error
    except Unsupported as error:
        hint = "docs/lite.md lists what loads; otherwise export the original network to ONNX"
        raise ModelError(f"cannot convert {path}: {error}", hint=hint) from error
