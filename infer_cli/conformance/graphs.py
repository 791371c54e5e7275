"""The small graphs that the cases run."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from infer_cli.formats.graph import Graph
from infer_cli.formats.onnx_loader import from_memory
from infer_cli.formats.tape import IR_VERSION, OPSET


def spelt(text: str, **weights: NDArray[Any]) -> onnx.ModelProto:
    """A model in ONNX's text form."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {OPSET}, "nobody": 1]>'
    model = onnx.parser.parse_model(f"{header} case {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def loaded(model: onnx.ModelProto) -> Graph:
    return from_memory("the case's model", model.SerializeToString())


def adding(shape: str = "2,3", kind: str = "float") -> Graph:
    """y = a + b"""
    tensor = f"{kind}[{shape}]" if shape else kind
    return loaded(spelt(f"({tensor} a, {tensor} b) => ({tensor} y) {{ y = Add(a, b) }}"))


def shifting(by: NDArray[np.float32]) -> Graph:
    """y = a + by, which is a weight"""
    tensor = f"float[{','.join(map(str, by.shape))}]"
    return loaded(spelt(f"({tensor} a) => ({tensor} y) {{ y = Add(a, by) }}", by=by))
