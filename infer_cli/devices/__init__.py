"""The devices by name. Each is one module, imported when it is first asked for."""

from collections.abc import Iterable, Iterator
from importlib import import_module

from infer_cli.context import DeviceInfo
from infer_cli.devices.interface import Device
from infer_cli.errors import DeviceError, suggest

_DRIVERS = {"cpu": "infer_cli.devices.cpu:Cpu"}
_AUTO_ORDER = ("cpu",)
# Valid in a list of preferences, so that a script can name them and fall back.
_WITHOUT_DRIVER = ("cuda", "opencl", "ascend", "ort", "service")


def candidates(wanted: Iterable[DeviceInfo]) -> Iterator[DeviceInfo]:
    """Expand `auto`, and refuse a misspelt name even where a later one would do."""
    known = ["auto", *_DRIVERS, *_WITHOUT_DRIVER]
    for info in wanted:
        if (kind := _kind(info)) not in known:
            raise DeviceError(f"unknown device {info.name!r}", hint=suggest(kind, known))
        yield from map(DeviceInfo, _AUTO_ORDER) if kind == "auto" else [info]


def open_device(info: DeviceInfo) -> Device:
    if _kind(info) not in _DRIVERS:
        raise DeviceError(
            f"{info} is unavailable: this version has no driver for it", hint="use --device cpu"
        )
    module, name = _DRIVERS[_kind(info)].split(":")
    device: Device = getattr(import_module(module), name)(info)
    return device


def _kind(info: DeviceInfo) -> str:
    return info.name.partition(":")[0].lower()
