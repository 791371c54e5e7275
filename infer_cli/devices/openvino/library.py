"""Importing OpenVINO without its telemetry. Other modules import it from here."""

import sys
from functools import cache
from typing import Any

_CONVERTER = "openvino.tools.ovc"  # Importing this is what sends telemetry, and we do not need it.

if "openvino" not in sys.modules:
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
try:
    import openvino as openvino
finally:
    if sys.modules.get(_CONVERTER, True) is None:
        del sys.modules[_CONVERTER]


@cache
def core() -> Any:
    return openvino.Core()
