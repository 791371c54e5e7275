"""`Graph`: a loaded model, which is ONNX whatever format it came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from infer_cli.formats.folders import ModelPlace

if TYPE_CHECKING:
    import onnx

Shape = tuple[int | None, ...]

# The output of a graph that we have made to give features, and of one with the user's classes.
EMBEDDING, PROBABILITIES = "embedding", "probabilities"

METADATA_PREFIX = "infer_cli."
OPTIMIZED = f"{METADATA_PREFIX}optimized"
UNCUT = f"{METADATA_PREFIX}uncut"  # Set if no last layer was found to cut off for the features.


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


@dataclass(eq=False, repr=False)
class Graph:
    """A loaded model, made by `infer_cli.load`. Only `inputs`, `outputs` and `to_onnx` are public.

    A Graph holds only a summary. The nodes and weights are read when a device needs them.
    """

    name: str  # The model's name or path, as the user gave it.
    format: str  # `checkpoint`, or the name of a file format in table.py.
    digest: str  # A hash of the model's content, external weights included.
    summary: Mapping[str, Any]  # The JSON description that summary.py makes.
    onnx_source: Callable[[], Path | bytes]
    """Returns the ONNX file, or the serialized model if it must not or cannot be on disk."""
    files: tuple[Path, ...] = ()  # The local files that the model is read from, the main one first.
    documents: Mapping[str, str] = field(default_factory=dict)
    """The text of a checkpoint's configuration files, by file name."""
    secret: bool = False  # Whether the model must stay off the disk, as a decrypted one must.
    place: ModelPlace | None = None  # Where it was found, and so where its sidecar files are.
    arch: str | None = None  # The architecture that the user named, for weights without a config.
    is_backbone: bool = False  # Whether it is of a checkpoint that has no classifier.

    def __repr__(self) -> str:
        return f"<Graph {self.name!r} ({self.format})>"

    @cached_property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_tensor_info, self.summary["inputs"]))

    @cached_property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_tensor_info, self.summary["outputs"]))

    def to_onnx(self) -> "onnx.ModelProto":
        """Load the whole model, weights included."""
        from infer_cli.formats import onnx_file

        return onnx_file.read_whole(self.onnx_source())


def _tensor_info(entry: Mapping[str, Any]) -> TensorInfo:
    if entry["dtype"] not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  # Teaches NumPy bfloat16 and the float8 types.
    shape = None if entry["shape"] is None else tuple(entry["shape"])
    return TensorInfo(entry["name"], np.dtype(entry["dtype"]), shape)
