"""Bringing a model to the form that the quantiser starts from."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from infer_cli.devices import runtime
from infer_cli.errors import ModelError
from infer_cli.formats import onnx_file
from infer_cli.formats.graph import Graph
from infer_cli.formats.old_opsets import CannotUpgrade, upgraded
from infer_cli.formats.rewriting import copy_of, rename_values

_OLDEST_OPSET = 13  # The first with a scale for each channel.
_MOST_PARAMETERS = 400_000_000  # Both copies, at 5 bytes for each, have to fit in one message.
_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv"}
_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def simplified(graph: Graph) -> onnx.ModelProto:
    """Return the model in float32 and a recent opset, with constants and batch norms folded."""
    name, summary = graph.name, graph.summary
    if _QUANTIZED & set(summary["operators"]):
        raise ModelError(f"{name} is quantised already", hint="optimize the float model")
    if summary["parameters"] > _MOST_PARAMETERS:
        room = f"one ONNX file has room for an int8 and a float copy of {_MOST_PARAMETERS:,}"
        raise ModelError(f"{name} has {summary['parameters']:,} parameters, and {room}")
    model = graph.to_onnx()
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [copy_of(value) for value in model.graph.input if value.name not in weights]
    model.graph.ClearField("input")  # A weight that is also an input cannot be folded.
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    try:
        model = upgraded(model, _OLDEST_OPSET)
    except CannotUpgrade as error:
        problem = f"uses opset {summary['opset']}, and cannot be raised to {_OLDEST_OPSET}"
        hint = f"export it with opset_version={_OLDEST_OPSET} or later"
        raise ModelError(f"{name} {problem}: {error}", hint=hint) from error
    _compute_in_float32(model)
    data, model = model.SerializeToString(), onnx.ModelProto()
    model.ParseFromString(runtime.simplified(data, name))
    return model


def _compute_in_float32(model: onnx.ModelProto) -> None:
    """Have a model of other floats compute in float32. Its inputs and outputs keep their types."""
    graph = model.graph
    if not any(tensor.data_type in _OTHER_FLOATS for tensor in onnx_file.tensors(model)):
        return
    for tensor in onnx_file.tensors(model):
        if tensor.data_type in _OTHER_FLOATS:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    graph.ClearField("value_info")
    for node in onnx_file.nodes(model):
        for entry in node.attribute:
            if entry.name in ("to", "dtype") and entry.i in _OTHER_FLOATS:
                entry.i = TensorProto.FLOAT
        for inner in onnx_file.subgraphs(node):
            for value in (*inner.input, *inner.output, *inner.value_info):
                if value.type.tensor_type.elem_type in _OTHER_FLOATS:
                    value.type.tensor_type.elem_type = TensorProto.FLOAT

    inputs, outputs = (
        {v.name: t for v in values if (t := v.type.tensor_type.elem_type) in _OTHER_FLOATS}
        for values in (graph.input, graph.output)
    )
    inside = {name: f"{name}/float32" for name in inputs | outputs}
    rename_values(graph.node, inside.get)
    for name in inputs:
        graph.node.insert(0, helper.make_node("Cast", [name], [inside[name]], to=TensorProto.FLOAT))
    for name, elem_type in outputs.items():
        graph.node.append(helper.make_node("Cast", [inside[name]], [name], to=elem_type))
