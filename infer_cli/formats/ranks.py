"""Inferring how many axes each tensor of a graph has."""

import numpy as np
import onnx
from onnx import helper

_LARGEST_READ_BY_INFERENCE = 64  # Shape inference needs the values of small constants only.


def ranks_in(model: onnx.ModelProto) -> dict[str, int]:
    """Return the ranks that can be inferred. It works on a copy of the graph without weights."""
    graph, small, inputs = model.graph, [], list(model.graph.input)
    for tensor in graph.initializer:
        if np.prod(tensor.dims) <= _LARGEST_READ_BY_INFERENCE:
            small.append(tensor)
        else:
            inputs.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    light = helper.make_graph(graph.node, "main", inputs, graph.output, small)
    bare = helper.make_model(light, opset_imports=model.opset_import)
    try:
        known = onnx.shape_inference.infer_shapes(bare, data_prop=True).graph
    except onnx.shape_inference.InferenceError:
        return {}
    types = {value.name: value.type.tensor_type for value in (*known.input, *known.value_info)}
    ranks = {name: len(kind.shape.dim) for name, kind in types.items() if kind.HasField("shape")}
    return ranks | {tensor.name: len(tensor.dims) for tensor in small}
