"""The keys under which a converted graph keeps what its file said. A warm run reads these."""

import json
from contextlib import suppress

from infer_cli.formats.graph import Graph, TensorInfo

# In the ONNX metadata:
PRODUCER = "lite.producer"
SOURCE = "lite.source"  # What it was converted from: tensorflow, caffe, onnx or mindspore.
OPERATORS = "lite.operators"  # JSON: how often the file uses each of its own operators.
QUANTIZATION = "lite.quantization"
"""JSON: the scale and the zero point of each quantised input and output, by its name."""

# In `Graph.documents`:
TFLITE_METADATA = "TFLITE_METADATA"  # JSON, as tflite/metadata.py describes.


def quantization_of(graph: Graph, tensor: TensorInfo) -> tuple[float, int] | None:
    """Return the scale and the zero point that the original file gave an input or an output."""
    with suppress(LookupError, ValueError, TypeError, OverflowError):  # Anyone can edit metadata.
        scale, zero_point = json.loads(graph.summary["metadata"][QUANTIZATION])[tensor.name]
        if tensor.dtype.kind in "iu":
            return float(scale), int(zero_point)
    return None
