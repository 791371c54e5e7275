"""The devices by name. Each is one module, imported when it is first asked for."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from infer_cli.context import Context, DeviceInfo
from infer_cli.devices.cuda import presence
from infer_cli.errors import DeviceError, suggest
from infer_cli.notes import note

if TYPE_CHECKING:
    from infer_cli.devices.interface import Device

ENTRY_POINT = "infer_cli.devices"
BUILT_IN = {
    "cpu": "infer_cli.devices.cpu:Cpu",
    "cuda": "infer_cli.devices.cuda.device:Cuda",
    "opencl": "infer_cli.devices.opencl.device:OpenCl",
    "ascend": "infer_cli.devices.providers:Ascend",
    "ort": "infer_cli.devices.providers:Provider",
    "service": "infer_cli.service.device:Service",
}
_NICKNAMES = {
    "gpu": "use cuda for NVIDIA's, and opencl for others",
    "npu": "use ascend for Huawei's",
}


@cache
def plugins() -> dict[str, str]:
    """Other packages' drivers. Looking for them takes time, so ours are tried first."""
    from importlib.metadata import entry_points

    found = {point.name.lower(): point.value for point in entry_points(group=ENTRY_POINT)}
    return {name: found[name] for name in sorted(found) if name not in (*BUILT_IN, "auto")}


def candidates(wanted: Iterable[DeviceInfo]) -> Iterator[DeviceInfo]:
    """Expand `auto`, and refuse a misspelt name even where a later one would do."""
    for info in wanted:
        if info.kind == "auto":
            if info.options or str(info) != "auto":
                hint = "name the device that they are for, such as --device cuda:1"
                raise DeviceError("auto takes no number or options", "invalid_config", hint=hint)
            yield from [DeviceInfo("cuda")] * bool(presence.usable_cards())
            yield DeviceInfo("cpu")
        elif info.kind in BUILT_IN or info.kind in plugins():
            yield info
        else:
            hint = _NICKNAMES.get(info.kind) or suggest(info.kind, ["auto", *BUILT_IN, *plugins()])
            raise DeviceError(f"unknown device {info.name!r}", "invalid_config", hint=hint)


def open_device(info: DeviceInfo) -> "Device":
    from infer_cli.devices.interface import Description

    module, _, name = (BUILT_IN.get(info.kind) or plugins()[info.kind]).partition(":")
    try:
        device: Device = getattr(import_module(module), name)(info)
        if not isinstance(device.description, Description):
            raise TypeError("its description is not a Description")
    except DeviceError:
        raise
    except (Exception, SystemExit) as error:  # One broken driver must not take the others with it.
        reason = f"its driver failed to load: {type(error).__name__}: {error}"
        remedy = "reinstall the package that brought it"
        if info.kind in BUILT_IN and isinstance(error, ImportError | AttributeError):
            remedy = "infer-cli devices checks the installation"
            if "import numpy failed" in str(error):
                remedy = 'this onnxruntime is built on NumPy 1: run pip install "numpy<2"'
        raise unavailable(info, reason, remedy) from error
    return device


def unavailable(info: DeviceInfo, reason: str, remedy: str) -> DeviceError:
    return DeviceError(f"{info} is unavailable: {reason}", "unavailable", hint=remedy)


def announce(context: Context, device: str, runs_on: str, failures: list[DeviceError]) -> None:
    """Say which device runs, unless that is the one that was named, or by default the CPU."""
    named = str(context.devices[0])
    if failures or context._asked_to_choose or runs_on not in (named, "cpu"):
        because = f", because {'; '.join(map(str, failures))}" if failures else ""
        note(f"running on {shown(device, runs_on)}{because}")


def shown(device: str, runs_on: str) -> str:
    return device if device == runs_on else f"{runs_on} in the {device}"
