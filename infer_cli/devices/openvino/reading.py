"""Reading a graph into OpenVINO's own form."""

import os
from pathlib import Path
from typing import Any

from infer_cli.devices.openvino.library import core, error_text, openvino
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph, shape_text

Shapes = tuple[tuple[int, ...], ...]
"""The shape of each of a graph's inputs, in order. A size of -1 may vary."""


def read_model(graph: Graph) -> Any:
    """Return an `openvino.Model`, or raise OpenVINO's RuntimeError."""
    source = graph.onnx_source()
    if isinstance(source, Path) and os.fsencode(source).decode(errors="replace") != str(source):
        source = graph.to_onnx().SerializeToString()  # OpenVINO opens only paths that are UTF-8.
    return core().read_model(source)


def input_names(graph: Graph, ports: list[Any]) -> list[str]:
    """Name the graph's input for each of OpenVINO's, which may rename them or drop unused ones."""
    names = [tensor.name for tensor in graph.inputs]
    if len(ports) == len(names):
        return names
    kept = [name for port in ports for name in names if name in port.names]
    if len(kept) != len(ports):
        raise DeviceError(f"OpenVINO changes the inputs of {graph.name}", "unsupported")
    return kept


def set_shapes(model: Any, graph: Graph, shapes: Shapes) -> None:
    """Give the inputs of the `openvino.Model` that was read from `graph` these shapes."""
    by_name = {tensor.name: list(shape) for tensor, shape in zip(graph.inputs, shapes)}
    names = input_names(graph, model.inputs)
    try:
        model.reshape({n: openvino.PartialShape(by_name[name]) for n, name in enumerate(names)})
    except RuntimeError as error:
        sizes = ", ".join(map(shape_text, shapes))
        message = f"{graph.name} cannot take inputs of shape {sizes}: {error_text(error)}"
        raise DeviceError(message, "invalid_input") from error
