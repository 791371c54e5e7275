"""What the author of a device's driver needs. docs/drivers.md is the guide."""

from infer_cli.devices.context import DeviceInfo
from infer_cli.devices.interface import (
    Config,
    Description,
    Device,
    Executable,
    Refusal,
    Tensors,
    Timing,
)
from infer_cli.errors import DeviceError, ModelError
from infer_cli.formats.graph import Graph

__all__ = ["Device", "Executable"]  # What a driver implements.
__all__ += ["Config", "DeviceInfo", "Graph", "Tensors"]  # What it is given.
__all__ += ["Description", "Refusal", "Timing"]  # What it returns.
__all__ += ["DeviceError", "ModelError"]  # What it raises.
