"""Where and how a model runs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from infer_cli.errors import DeviceError, Error, suggest

PRECISIONS = ("fp32", "fp16")


@dataclass(frozen=True)
class DeviceInfo:
    """One device: its name, which one of its kind, and any settings of its own."""

    name: str
    device_id: int = 0
    options: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if numbered := re.fullmatch(r"([^:]+):([0-9]+)", self.name):
            object.__setattr__(self, "name", numbered[1])
            object.__setattr__(self, "device_id", int(numbered[2]))
        if not self.name or self.device_id < 0:
            raise DeviceError(f"{str(self)!r} is not a device", hint="try cpu or auto")

    def __str__(self) -> str:
        return f"{self.name}:{self.device_id}" if self.device_id else self.name


@dataclass(frozen=True, init=False)
class Context:
    """Devices in order of preference: `DeviceInfo`s, or text such as "cuda:1,cpu".

    `threads` defaults to the processors that the process may use, and `precision` to the
    device's own.
    """

    devices: Sequence[DeviceInfo]
    threads: int | None
    precision: str | None

    def __init__(
        self,
        devices: Iterable[DeviceInfo | str] | DeviceInfo | str = "auto",
        *,
        threads: int | None = None,
        precision: str | None = None,
    ) -> None:
        if isinstance(devices, str):
            devices = [name.strip() for name in devices.split(",")]
        elif isinstance(devices, DeviceInfo):
            devices = [devices]
        chosen = tuple(DeviceInfo(d) if isinstance(d, str) else d for d in devices)
        if not chosen:
            raise DeviceError("a Context needs at least one device", hint='try DeviceInfo("cpu")')
        if threads is not None and threads < 1:
            raise Error(f"threads must be at least 1, not {threads}")
        if precision not in (None, *PRECISIONS):
            raise Error(f"unknown precision {precision!r}", hint=suggest(precision, PRECISIONS))
        object.__setattr__(self, "devices", chosen)
        object.__setattr__(self, "threads", threads)
        object.__setattr__(self, "precision", precision)

    def _on(self, device: str, precision: str) -> "Context":
        """The same, held to the device and precision that a model was built with."""
        kept = [info for info in self.devices if str(info) == device][:1] or device
        return Context(kept, threads=self.threads, precision=precision)
