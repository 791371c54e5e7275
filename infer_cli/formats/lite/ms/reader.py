"""Reading a MindSpore Lite file's graph. The slots are those of its schema, model.fbs."""

from functools import cache, partial

import numpy as np

from infer_cli.formats.lite import facts
from infer_cli.formats.lite.flatbuffer import Buffer, Damaged, Table
from infer_cli.formats.lite.ms import weights
from infer_cli.formats.lite.ms.names import OPERATOR_NAMES
from infer_cli.formats.lite.network import Layer, Network, Slot, Unsupported, item_at

DTYPES = {32: "i1", 33: "i2", 34: "i4", 35: "i8", 37: "u1", 42: "f2", 43: "f4", 44: "f8"}
"""MindSpore's numbers for types."""
_SOURCES = {0: "tensorflow", 1: "caffe", 2: "onnx", 3: "mindspore", 4: "tensorflow"}  # 4: TFLite.


class MsFile:
    """A MindSpore Lite file. Only its first subgraph is read, which is the main one."""

    def __init__(self, content: bytes) -> None:
        if content[4:8] == b"MSL1":
            raise Unsupported("it has the layout of MindSpore Lite 1.0 and 1.1; convert it again")
        if content[4:8] != b"MSL2":
            raise Damaged("it does not start as an unencrypted MindSpore Lite model does")
        self._model = Buffer(content).root()
        self._tensors = self._model.tables(7)
        self._channel_axes: dict[int, int] = {}
        """For a weight whose scales do not run along its first axis, the axis that they do."""

    def network(self) -> Network:
        model = self._model
        if model.number(9, "?"):
            raise Unsupported("it is obfuscated")
        nodes, inputs, outputs = model.tables(6), model.numbers(3, "I"), model.numbers(4, "I")
        for main in model.tables(8)[:1]:
            nodes = [item_at(nodes, position, "node") for position in main.numbers(3, "I")]
            inputs, outputs = main.numbers(1, "I"), main.numbers(2, "I")
        layers = [_layer(node) for node in nodes]
        for layer in layers:
            if layer.operator == "MatMulFusion":  # The scales run along the product's own axes.
                flags = [layer.options and layer.options.number(slot, "?") for slot in (0, 1)]
                axes = -1 if flags[0] else -2, -2 if flags[1] else -1
                self._channel_axes.update(zip(layer.inputs, axes))
        slot = cache(partial(self._slot, inputs=frozenset(inputs)))
        metadata = {facts.SOURCE: _SOURCES.get(model.number(2, "i"), "")}
        return Network(model.text(1)[:100], layers, inputs, outputs, slot, metadata=metadata)

    def _slot(self, position: int, inputs: frozenset[int]) -> Slot:
        tensor = item_at(self._tensors, position, "tensor")
        name, code, shape = tensor.text(9), tensor.number(1, "i"), tensor.numbers(2, "i")
        if tensor.tables(12):
            raise Unsupported(f"its tensor {name} is kept in another file")
        is_constant = bool(tensor.data(6)) or (shape == (0,) and position not in inputs)
        if code not in DTYPES and (code or is_constant or position in inputs):
            raise Unsupported(f"its tensor {name} is of type {code}")
        dtype = np.dtype(DTYPES.get(code, "f4"))  # The type of a result need not be recorded.
        if is_constant:
            axis = self._channel_axes.get(position, 0) % max(1, len(shape))
            return Slot(name, dtype, shape, weight=partial(weights.decode, tensor, dtype, axis))
        grid = weights.activation_grid(tensor, dtype)
        # The shapes of results are not checked, since the runtime works them out again too.
        sizes = tuple(None if size < 0 else size for size in shape)
        return Slot(name, dtype, sizes if position in inputs else None, grid)


def _layer(node: Table) -> Layer:
    if (primitive := node.table(2)) is None:
        raise Damaged("a node has no operator")
    number, options = primitive.number(0, "B"), primitive.table(1)
    name = OPERATOR_NAMES[number] if number < len(OPERATOR_NAMES) else f"number {number}"
    if name == "Custom" and options:
        name = f"{options.text(0)[:100]} (custom)"
    return Layer(name, node.numbers(3, "I"), node.numbers(4, "I"), options)
