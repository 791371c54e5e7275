"""Classify images with an ONNX, MindSpore, TFLite or hub model."""

from importlib import import_module
from typing import TYPE_CHECKING

from infer_cli.errors import DeviceError, Error, ImageError, ModelError
from infer_cli.support.version import __version__ as __version__

if TYPE_CHECKING:
    from infer_cli.devices.context import Context, DeviceInfo
    from infer_cli.devices.model import Model
    from infer_cli.formats.graph import Graph, TensorInfo
    from infer_cli.jobs.api import classify
    from infer_cli.jobs.classifier import Classifier
    from infer_cli.models.loading import load
    from infer_cli.spec.results import EmbeddingResult, Prediction, Result
    from infer_cli.teaching.api import embed, teach

# Each name is imported on first use, so that `--help` never pays for NumPy.
_MODULE_OF = {
    "Classifier": "jobs.classifier",
    "Context": "devices.context",
    "DeviceInfo": "devices.context",
    "EmbeddingResult": "spec.results",
    "Graph": "formats.graph",
    "Model": "devices.model",
    "Prediction": "spec.results",
    "Result": "spec.results",
    "TensorInfo": "formats.graph",
    "classify": "jobs.api",
    "embed": "teaching.api",
    "load": "models.loading",
    "teach": "teaching.api",
}
__all__ = ["Classifier", "Context", "DeviceInfo", "Graph", "Model", "Prediction", "Result"]
__all__ += ["DeviceError", "Error", "ImageError", "ModelError", "TensorInfo", "classify", "load"]
__all__ += ["EmbeddingResult", "embed", "teach"]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'infer_cli' has no attribute {name!r}")
        return getattr(import_module(f"infer_cli.{_MODULE_OF[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
