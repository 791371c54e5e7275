"""The one kind of graph that every format becomes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import onnx

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A dynamic dimension is None, and so is the shape of unknown rank."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape | None

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {shape_text(self.shape)}"


def shape_text(shape: Shape | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


class Graph:
    """A loaded model, as ONNX whatever it came from. `infer_cli.load` makes one.

    It holds a summary, and reaches for the nodes and weights only when a device needs them.
    """

    def __init__(self, origin: "Origin", summary: Mapping[str, Any]) -> None:
        self._origin = origin
        self._summary = summary
        self.inputs = tuple(_tensor_info(entry) for entry in summary["inputs"])
        self.outputs = tuple(_tensor_info(entry) for entry in summary["outputs"])

    def __repr__(self) -> str:
        return f"<Graph {self._origin.name!r} ({self._origin.format})>"

    def to_onnx(self) -> "onnx.ModelProto":
        """Load the whole model, weights included."""
        from infer_cli.formats import onnx_file

        return onnx_file.read_whole(self._origin.onnx())


@dataclass(frozen=True)
class Origin:
    """Where a graph came from, and how to get its ONNX form."""

    name: str
    """As the user gave it."""
    format: str
    """`onnx`, `mindir` or `checkpoint`."""
    digest: str
    """Of the content, external weights included."""
    onnx: Callable[[], Path | bytes]
    """A file, or the serialized model when it must not or cannot be on disk."""
    files: tuple[Path, ...] = ()
    """The local files that it is read from, the main one first."""
    documents: Mapping[str, str] = field(default_factory=dict)
    """A checkpoint's configuration files, by name."""
    secret: bool = False
    """It was decrypted, and nothing made from it may be cached."""


def _tensor_info(entry: Mapping[str, Any]) -> TensorInfo:
    if entry["dtype"] not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # Teaches NumPy bfloat16 and the float8 types.
    shape = None if entry["shape"] is None else tuple(entry["shape"])
    return TensorInfo(entry["name"], np.dtype(entry["dtype"]), shape)
