"""A finished tape, written out as ONNX."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from infer_cli.errors import ModelError
from infer_cli.formats.external_data import LARGEST_SINGLE_FILE
from infer_cli.formats.fusion import fuse, reads
from infer_cli.formats.tape import IR_VERSION, OPSET, Branch, Node, Tape, Value, type_code
from infer_cli.support.arrays import Array
from infer_cli.support.version import __version__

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
        self._inputs, self._metadata = list(inputs.values()), dict(metadata or {})
        self._outputs: list[Value] = []
        made = {value for node in tape.nodes for value in node.outputs}
        for value in outputs.values():
            fresh = value in made and value not in self._outputs
            self._outputs.append(value if fresh else tape.op("Identity", value))
        for name, value in (*inputs.items(), *zip(outputs, self._outputs)):
            value.name = name
        self._nodes = fuse(tape, tape.nodes, self._outputs)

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
        """The whole model as one message."""
        if sum(array.nbytes for array in self._weights().values()) > LARGEST_SINGLE_FILE:
            raise ModelError(
                "a model over 2 GB has to be converted on disk",
                hint="that needs a writable cache (INFER_CLI_CACHE) and an unencrypted export",
            )
        data: bytes = self._model(numpy_helper.from_array).SerializeToString()
        return data

    def _weights(self) -> dict[str, Array]:
        values = (value for node in self._nodes for value in reads(node))
        return {value.name: value.constant for value in values if value.constant is not None}

    def _model(self, tensor: Callable[[Array, str], onnx.TensorProto]) -> onnx.ModelProto:
        model = helper.make_model(
            _graph(self._nodes, self._inputs, self._outputs),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="infer-cli",
            producer_version=__version__,
        )
        model.graph.initializer.extend(tensor(a, name) for name, a in self._weights().items())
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


def _graph(nodes: list[Node], inputs: list[Value], outputs: list[Value]) -> onnx.GraphProto:
    protos = [_node(node) for node in nodes]
    return helper.make_graph(protos, "main", [*map(_info, inputs)], [*map(_info, outputs)])


def _node(node: Node) -> onnx.NodeProto:
    attributes: dict[str, Any] = {
        name: _graph(value.nodes, [], value.outputs) if isinstance(value, Branch) else value
        for name, value in node.attributes.items()
    }
    inputs = [value.name if value else "" for value in node.inputs]
    outputs = [value.name for value in node.outputs]
    return helper.make_node(
        node.operator, inputs, outputs, f"{node.layer}/{outputs[0]}", **attributes
    )


def _info(value: Value) -> onnx.ValueInfoProto:
    return helper.make_value_info(value.name, value.type_proto())
