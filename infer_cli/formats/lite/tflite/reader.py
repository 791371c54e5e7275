"""Reading a TFLite file's graph. The slots are those of LiteRT's schema.fbs."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from infer_cli.formats.lite import facts
from infer_cli.formats.lite.flatbuffer import Buffer, Damaged, Table
from infer_cli.formats.lite.network import (
    Grid,
    Layer,
    Network,
    Slot,
    Unsupported,
    Weight,
    element_count,
    item_at,
    stored_array,
)
from infer_cli.formats.lite.tflite.metadata import default_image_size
from infer_cli.formats.lite.tflite.names import OPERATOR_NAMES, TYPE_NAMES
from infer_cli.support.arrays import Array

_DTYPES: dict[str, Any] = {"int4": np.int8, "bfloat16": ml_dtypes.bfloat16}
_DTYPES |= {name: name for name in "float32 float16 float64 uint8 int8 int16 int32 int64".split()}


class TFLiteFile:
    """A TFLite file. Only its first subgraph is read, which is the one that a runtime starts."""

    def __init__(self, content: bytes) -> None:
        if content[4:8] != b"TFL3":
            raise Damaged("it does not start as a TFLite model does")
        self._file = Buffer(content)
        self._model = self._file.root()
        self._buffers = self._model.tables(4)
        self._graph = item_at(self._model.tables(2), 0, "subgraph")
        self._tensors = self._graph.tables(0)

    def network(self) -> Network:
        operators = [_operator_name(code) for code in self._model.tables(1)]
        layers = [
            Layer(
                operator=item_at(operators, layer.number(0, "I"), "operator"),
                inputs=layer.numbers(1, "i"),
                outputs=layer.numbers(2, "i"),
                options=layer.table(4),
            )
            for layer in self._graph.tables(3)
        ]
        inputs, outputs = self._graph.numbers(1, "i"), self._graph.numbers(2, "i")
        producer = self._model.text(3).removesuffix(" Converted.")[:100]
        size, metadata = default_image_size(self.metadata()), {facts.SOURCE: "tensorflow"}
        return Network(producer, layers, inputs, outputs, cache(self._slot), size, metadata)

    def metadata(self) -> memoryview | None:
        """Return the FlatBuffer that describes the model's inputs and outputs, if there is one."""
        entries = (entry for entry in self._model.tables(6) if entry.text(0) == "TFLITE_METADATA")
        return next((self._data(entry.number(1, "I")) for entry in entries), None)

    def _data(self, position: int) -> memoryview:
        buffer = item_at(self._buffers, position, "buffer")
        if (offset := buffer.number(1, "Q")) > 1:  # Large models keep these after the FlatBuffer.
            return self._file.span(offset, buffer.number(2, "Q"))
        return buffer.data(0)

    def _slot(self, position: int) -> Slot:
        tensor = item_at(self._tensors, position, "tensor")
        name, kind = tensor.text(3), item_at(TYPE_NAMES, tensor.number(1, "b"), "type")
        if kind not in _DTYPES:
            raise Unsupported(f"its tensor {name} is of type {kind}")
        if tensor.table(6):
            raise Unsupported(f"its tensor {name} is sparse")
        if tensor.number(10, "I"):
            raise Unsupported(f"its tensor {name} is kept in another file")
        dtype, shape = np.dtype(_DTYPES[kind]), tensor.numbers(0, "i")
        count = element_count(shape)
        grid = _grid(name, tensor.table(4), dtype, shape)
        data = self._data(tensor.number(2, "I"))

        def weight() -> Weight:
            values = _nibbles(data, shape) if kind == "int4" else stored_array(data, dtype, shape)
            return Weight(grid.real(values), grid) if grid else Weight(values)

        if data or not count:
            return Slot(name, dtype, shape, weight=weight)
        if grid and (grid.scale.ndim or not grid.scale):
            raise Unsupported(f"its tensor {name} is computed, and has no single scale")
        sizes = tuple(None if size < 0 else size for size in tensor.numbers(7, "i") or shape)
        # An empty shape is a scalar's only if `has_rank` is set.
        return Slot(name, dtype, sizes if sizes or tensor.number(8, "?") else None, grid)


def _operator_name(code: Table) -> str:
    # Numbers above 127 are in a later field. Old files have only the first.
    number = max(code.number(0, "b"), code.number(3, "i"))
    name = OPERATOR_NAMES[number] if 0 <= number < len(OPERATOR_NAMES) else f"number {number}"
    return f"{code.text(1)[:100]} (custom)" if name == "CUSTOM" else name


def _grid(
    name: str, quantization: Table | None, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> Grid | None:
    if quantization is None or dtype.kind not in "iu":
        return None
    if quantization.number(4, "B"):
        raise Unsupported(f"its tensor {name} is quantised in blocks, or in a custom way")
    if not (scales := quantization.array(2, "f")).size:
        return None
    # Old converters gave a depthwise layer's bias the axis of its kernel.
    axis = quantization.number(6, "i") if len(shape) > 1 else 0
    return Grid.along(axis, shape, scales, quantization.array(3, "q"), dtype)


def _nibbles(data: memoryview, shape: tuple[int, ...]) -> Array:
    """Unpack 4-bit integers, of which the first is in the low half of a byte."""
    count = element_count(shape)
    pairs = stored_array(data, np.dtype(np.int8), [(count + 1) // 2])
    return np.stack([pairs << 4 >> 4, pairs >> 4], 1).ravel()[:count].reshape(shape)
