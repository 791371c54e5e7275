"""What loaders share: hashing a model's files, and caching its summary and its conversion."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from infer_cli.errors import ModelError
from infer_cli.formats.graph import Graph
from infer_cli.support import cache
from infer_cli.support.stamps import stamp_of


class Conversion(Protocol):
    """A model that can be written out as ONNX, such as a `Draft`."""

    def save(self, path: Path) -> None:
        """Write the graph to `path`, and any other files beside it."""

    def serialized(self) -> bytes:
        """Return the whole model as one protobuf message."""


class ModelFiles:
    """A model's files, hashed when they are added so that a later change can be noticed."""

    def __init__(self) -> None:
        self.stamps: dict[Path, tuple[int, ...] | None] = {}

    def add(self, paths: Iterable[Path]) -> str:
        """Start to watch some files, and return one digest of their contents."""
        stamps = {path: _stamp(path) for path in paths}
        self.stamps |= stamps
        return cache.digest(*map(cache.file_digest, stamps))

    def check_unchanged(self) -> None:
        for path, stamp in self.stamps.items():
            if _stamp(path) != stamp:
                raise ModelError(f"{path} has changed since it was loaded", hint="load it again")


def _stamp(path: Path) -> tuple[int, ...] | None:
    stamp = stamp_of(path)
    return stamp and (stamp.size, stamp.modified_ns, stamp.inode)


def converted_graph(
    name: str,
    format: str,
    files: ModelFiles,
    digest: str,
    convert: Callable[[], Conversion],
    read_documents: Callable[[], dict[str, str]] = dict,
    variant: str = "",
) -> Graph:
    """Build the Graph of a model that `convert` turns into ONNX, caching it under `digest`.

    Once the summary is cached, even the cached conversion is left unread until a device needs it.
    `variant` tells apart the conversions of one model that differ from machine to machine.
    """
    converted: Path | bytes | None = None

    def draft() -> Conversion:
        files.check_unchanged()
        return convert()

    def onnx_source() -> Path | bytes:
        nonlocal converted
        if converted is None or (isinstance(converted, Path) and not converted.exists()):
            key = cache.key(digest + variant)
            entry = cache.fetch(key, lambda new: draft().save(new / "model.onnx"))
            converted = entry / "model.onnx" if entry else draft().serialized()
        return converted

    summary = cache.memo(
        cache.key(digest + variant, "summary"),
        lambda: {"documents": read_documents(), **read_summary(onnx_source(), name)},
    )
    return Graph(name, format, digest, summary, onnx_source, (*files.stamps,), summary["documents"])


def read_summary(source: Path | bytes, name: str) -> dict[str, Any]:
    """Parse and summarise an ONNX model. This imports onnx, which a warm run must not."""
    from infer_cli.formats import onnx_file, summary

    return summary.summarize(onnx_file.read_structure(source, name))
