"""Tiny graphs for trying a device out: whether it starts at all, and the conformance suite."""

import onnx

from infer_cli.formats.graph import Graph
from infer_cli.formats.onnx_loader import from_memory
from infer_cli.formats.tape import IR_VERSION, OPSET
from infer_cli.support.arrays import Array


def parse_model(text: str, **weights: Array) -> onnx.ModelProto:
    """Parse a graph in ONNX's text syntax. It may use `nobody`, a domain that no device knows."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {OPSET}, "nobody": 1]>'
    model = onnx.parser.parse_model(f"{header} case {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def to_graph(model: onnx.ModelProto) -> Graph:
    return from_memory("the case's model", model.SerializeToString())


def add_graph(shape: str = "2,3", dtype: str = "float") -> Graph:
    """Build y = a + b."""
    tensor = f"{dtype}[{shape}]" if shape else dtype
    return to_graph(parse_model(f"({tensor} a, {tensor} b) => ({tensor} y) {{ y = Add(a, b) }}"))


def bias_graph(bias: Array) -> Graph:
    """Build y = a + bias, with the bias as a weight."""
    tensor = f"float[{','.join(map(str, bias.shape))}]"
    return to_graph(parse_model(f"({tensor} a) => ({tensor} y) {{ y = Add(a, by) }}", by=bias))
