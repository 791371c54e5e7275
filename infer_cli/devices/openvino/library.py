"""Importing OpenVINO without its telemetry. Other modules import it from here.

`import openvino` also imports its model converter, which writes a client ID under the user's home
folder and reports the import to Google Analytics. Nothing else in OpenVINO sends anything, and we
do not need the converter, so it is held back until a program asks for it.
"""

import re
import sys
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

_CONVERTER = "openvino.tools.ovc"
_SOURCE_POSITION = r"(?:Exception from|Check '.*?' failed at) \S+:\d+:?"
_PREAMBLE = r"FrontEnd API failed with \w+:?|While validating node '.*?' with friendly_name '.*?':"
_LONGEST_REASON = 300


def _converter_on_demand(name: str) -> Any:
    """The `__getattr__` of the openvino module, for programs that use it beside infer-cli."""
    if name == "convert_model":
        return import_module(_CONVERTER).convert_model
    if name == "tools":
        import_module(_CONVERTER)
        return sys.modules["openvino.tools"]
    raise AttributeError(f"module 'openvino' has no attribute {name!r}")


def _import_without_converter() -> Any:
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]  # Importing it now fails.
    try:
        module = import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]
    vars(module)["__getattr__"] = _converter_on_demand
    return module


openvino = _import_without_converter()
VERSION: str = openvino.__version__

# The bindings set up their NumPy tables on first use, and deadlock if two threads do that at once.
_ = openvino.Tensor(np.zeros(1, openvino.Type.f32.to_dtype()), shared_memory=True).data


@cache
def core() -> Any:
    """Return the process's one `openvino.Core`."""
    instance = openvino.Core()
    # A mapped weights file would change under a running model if its owner saved over it.
    instance.set_property({"ENABLE_MMAP": False})
    return instance


def error_text(error: object) -> str:
    """Return an error's message in one short line, without OpenVINO's C++ source positions."""
    text = " ".join(re.sub(f"{_SOURCE_POSITION}|{_PREAMBLE}", "", str(error)).split())
    if len(text) > _LONGEST_REASON:
        return f"{text[:_LONGEST_REASON]}..."
    return text or "OpenVINO gives no reason"
