"""Classify images with a MindIR, ONNX or hub model."""

from importlib import import_module
from typing import TYPE_CHECKING

from infer_cli.errors import DeviceError, Error, ImageError, ModelError

if TYPE_CHECKING:
    from infer_cli.batch.api import classify
    from infer_cli.batch.records import Prediction, Result
    from infer_cli.context import Context, DeviceInfo
    from infer_cli.graph import Graph, TensorInfo
    from infer_cli.loading import load
    from infer_cli.model import Model

__version__ = "0.1.0"

__all__ = [
    "Context",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "Graph",
    "ImageError",
    "Model",
    "ModelError",
    "Prediction",
    "Result",
    "TensorInfo",
    "classify",
    "load",
]

# Each name is imported on first use, so that `--help` never pays for NumPy.
_HOMES = {
    "Context": "context",
    "DeviceInfo": "context",
    "Graph": "graph",
    "Model": "model",
    "Prediction": "batch.records",
    "Result": "batch.records",
    "TensorInfo": "graph",
    "classify": "batch.api",
    "load": "loading",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'infer_cli' has no attribute {name!r}")
        return getattr(import_module(f"infer_cli.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
