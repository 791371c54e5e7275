"""Writing a finished tape out as an ONNX model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_cli.errors import ModelError
from infer_cli.formats.external_data import LARGEST_SINGLE_FILE
from infer_cli.formats.fusion import fold_layers
from infer_cli.formats.rewriting import make_model, reads, rename_values, walk
from infer_cli.formats.tape import IR_VERSION, OPSET_IMPORTS, Tape, Value, declared, type_code
from infer_cli.support.arrays import Array

_LARGEST_INLINE = 1024
_ALIGNMENT = 64


class Draft:
    """A graph whose weights are still NumPy arrays, so that saving copies each only once."""

    def __init__(
        self,
        tape: Tape,
        inputs: Mapping[str, Value],
        outputs: Mapping[str, Value],
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self._metadata = dict(metadata or {})
        # Each output needs a node of its own, even if it is an input, a constant or a repeat.
        unclaimed = {name for node in tape.nodes for name in node.output}
        results = {}
        for name, value in outputs.items():
            results[name] = value if value.name in unclaimed else tape.op("Identity", value)
            unclaimed.discard(value.name)
        nodes = fold_layers(tape, [value.name for value in results.values()])
        used = (tape.values[name] for node in nodes for name in reads(node))
        self._weights = {x.name: x.constant for x in used if x.constant is not None}
        rename_values(nodes, {x.name: name for name, x in (*inputs.items(), *results.items())}.get)
        for node in walk(nodes):
            node.name += f"/{node.output[0]}"
        self._graph = helper.make_graph(nodes, "main", declared(inputs), declared(results))

    def save(self, path: Path) -> None:
        """Write the graph to `path`, and the weights to a file beside it."""
        weights_path = path.with_suffix(".bin")
        with open(weights_path, "wb") as file:

            def external(array: Array, name: str) -> onnx.TensorProto:
                if array.nbytes <= _LARGEST_INLINE:
                    return numpy_helper.from_array(array, name)
                code = type_code(array.dtype)
                tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=code)
                data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
                append_external(tensor, data, file, weights_path.name)
                return tensor

            model = self._model(external)
        path.write_bytes(model.SerializeToString())

    def serialized(self) -> bytes:
        """Return the whole model as one protobuf message."""
        if sum(array.nbytes for array in self._weights.values()) > LARGEST_SINGLE_FILE:
            hint = "that needs a writable cache (INFER_CLI_CACHE) and an unencrypted export"
            raise ModelError("a model over 2 GB has to be converted on disk", hint=hint)
        data: bytes = self._model(numpy_helper.from_array).SerializeToString()
        return data

    def _model(self, to_tensor: Callable[[Array, str], onnx.TensorProto]) -> onnx.ModelProto:
        model = make_model(self._graph, ir_version=IR_VERSION, opset_imports=OPSET_IMPORTS)
        model.graph.initializer.extend(to_tensor(x, name) for name, x in self._weights.items())
        helper.set_model_props(model, self._metadata)
        return model


def append_external(
    tensor: onnx.TensorProto, data: bytes | memoryview, file: IO[bytes], location: str
) -> None:
    """Add a tensor's bytes to a weights file, and point the tensor at them."""
    file.write(bytes(-file.tell() % _ALIGNMENT))
    for key, value in {"location": location, "offset": file.tell(), "length": len(data)}.items():
        tensor.external_data.add(key=key, value=str(value))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    file.write(data)
