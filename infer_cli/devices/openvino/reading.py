"""Reading a graph into OpenVINO's own form."""

import os
from pathlib import Path
from typing import Any

from infer_cli.devices.openvino.library import core
from infer_cli.formats.graph import Graph


def read_model(graph: Graph) -> Any:
    """Return an `openvino.Model`, or raise OpenVINO's RuntimeError."""
    source = graph.onnx_source()
    if isinstance(source, Path) and os.fsencode(source).decode(errors="replace") != str(source):
        source = graph.to_onnx().SerializeToString()  # OpenVINO opens only paths that are UTF-8.
    return core().read_model(source)
