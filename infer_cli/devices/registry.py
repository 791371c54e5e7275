"""The table of devices. Each is one module, imported when the device is first asked for."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from infer_cli.devices import nvidia
from infer_cli.devices.context import Context, DeviceInfo, unavailable
from infer_cli.errors import DeviceError, Error, install_hint, suggest
from infer_cli.support.importing import import_object
from infer_cli.support.notes import note

if TYPE_CHECKING:
    from infer_cli.devices.interface import Device

ENTRY_POINT = "infer_cli.devices"
BUILT_IN = {
    "cpu": "infer_cli.devices.cpu:Cpu",
    "openvino": "infer_cli.devices.openvino.device:OpenVino",
    "cuda": "infer_cli.devices.cuda.device:Cuda",
    "opencl": "infer_cli.devices.opencl.device:OpenCl",
    "ascend": "infer_cli.devices.providers:Ascend",
    "ort": "infer_cli.devices.providers:Provider",
    "service": "infer_cli.devices.service.device:Service",
}
_HINTS_FOR_VAGUE_NAMES = {
    "gpu": "use cuda for NVIDIA's, openvino:GPU for Intel's, and opencl for others",
    "npu": "use ascend for Huawei's, and openvino:NPU for Intel's",
}


@cache
def plugins() -> dict[str, str]:
    """Find the drivers that other packages register. That is slow, so try `BUILT_IN` first."""
    from importlib.metadata import entry_points

    drivers = {point.name.lower(): point.value for point in entry_points(group=ENTRY_POINT)}
    return {name: drivers[name] for name in sorted(drivers) if name not in (*BUILT_IN, "auto")}


def candidates(
    wanted: Iterable[DeviceInfo], precision: str | None = None, takes_card: bool = True
) -> list[DeviceInfo]:
    """Expand `auto` into real devices. A misspelt name is an error wherever it is in the list."""
    devices: list[DeviceInfo] = []
    for info in wanted:
        if info.kind == "auto":
            if info.options or str(info) != "auto":
                hint = "name the device that they are for, such as --device cuda:1"
                raise DeviceError("auto takes no number or options", "invalid_config", hint=hint)
            usual = ["cuda", "cpu"] if takes_card and nvidia.usable_cards() else ["cpu"]
            devices += map(DeviceInfo, ["openvino"] if precision == "bf16" else usual)
        elif info.kind in BUILT_IN or info.kind in plugins():
            devices.append(info)
        else:
            known = ["auto", *BUILT_IN, *plugins()]
            hint = _HINTS_FOR_VAGUE_NAMES.get(info.kind) or suggest(info.kind, known)
            raise DeviceError(f"unknown device {info.name!r}", "invalid_config", hint=hint)
    return devices


def open_device(info: DeviceInfo) -> "Device":
    """Import a device's driver and construct it."""
    from infer_cli.devices.interface import Description

    try:
        device: Device = import_object(BUILT_IN.get(info.kind) or plugins()[info.kind])(info)
        if not isinstance(device.description, Description):
            raise TypeError("its description is not a Description")
    except DeviceError:
        raise
    except (Exception, SystemExit) as error:  # One broken driver must not take the others with it.
        if isinstance(error, ModuleNotFoundError) and error.name == info.kind == "openvino":
            raise unavailable(
                info, "OpenVINO is not installed", install_hint("openvino")
            ) from error
        reason = f"its driver failed to load: {type(error).__name__}: {error}"
        remedy = "reinstall the package that brought it"
        if info.kind in BUILT_IN and isinstance(error, ImportError | AttributeError):
            remedy = "infer-cli devices checks the installation"
            if "import numpy failed" in str(error):
                remedy = 'this onnxruntime is built on NumPy 1: run pip install "numpy<2"'
        raise unavailable(info, reason, remedy) from error
    return device


class DriverBug(DeviceError):
    """A plugin raised an exception that is not one of our errors."""


@contextmanager
def catching_driver_bugs(device: str) -> Iterator[None]:
    """Turn a plugin's stray exceptions into `DriverBug`. Built-in devices keep their tracebacks."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        if DeviceInfo(device).kind in BUILT_IN:
            raise
        message = f"{device} raised {type(error).__name__}, which is not a typed error: {error}"
        raise DriverBug(message, hint="tell the driver's makers") from error


def combined_error(failures: list[DeviceError]) -> DeviceError:
    """Make the error for when every device in a list has failed."""
    return DeviceError("; ".join(map(str, failures)), failures[-1].kind, hint=failures[-1].hint)


def announce(context: Context, device: str, runs_on: str, failures: list[DeviceError]) -> None:
    """Tell the user which device was chosen, unless they named it or it is the default CPU."""
    if failures or context.asks_for_a_choice or runs_on not in (str(context.devices[0]), "cpu"):
        because = f", because {'; '.join(map(str, failures))}" if failures else ""
        note(f"running on {display_name(device, runs_on)}{because}")


def display_name(device: str, runs_on: str) -> str:
    """Return "cpu", or for a device that a service hosts, "cpu in the service"."""
    return device if device == runs_on else f"{runs_on} in the {device}"
