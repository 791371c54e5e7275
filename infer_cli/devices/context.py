"""`Context`: the devices that a model may run on, and the settings to run it with."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from infer_cli.errors import DeviceError, Error, suggest

PRECISIONS = ("fp32", "fp16", "bf16")
PRIORITIES = ("low", "medium", "high")
PERFORMANCE_MODES = (*PRIORITIES, "extreme")
_CHOICES = {"precision": PRECISIONS, "priority": PRIORITIES, "performance_mode": PERFORMANCE_MODES}


@dataclass(frozen=True)
class DeviceInfo:
    """One device: its name, its number and its options. "cuda:1" is split into name and number."""

    name: str
    device_id: int = 0
    options: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        kind, colon, rest = self.name.partition(":")
        object.__setattr__(self, "name", kind.lower() + colon + rest)
        numbered = re.fullmatch(r"(.+):([0-9]+)", self.name)
        if numbered and self.kind != "service":  # What follows "service:" is a path.
            object.__setattr__(self, "name", numbered[1])
            object.__setattr__(self, "device_id", int(numbered[2]))
        if not self.name or self.device_id < 0:
            hint = "try cpu or auto"
            raise DeviceError(f"{str(self)!r} is not a device", "invalid_config", hint=hint)
        object.__setattr__(self, "options", {key: str(v) for key, v in self.options.items()})

    def __str__(self) -> str:
        return f"{self.name}:{self.device_id}" if self.device_id else self.name

    @property
    def kind(self) -> str:
        """The driver's name: `ort` for `ort:CUDA`."""
        return self.name.partition(":")[0]


@dataclass(frozen=True, init=False)
class Context:
    """Devices in order of preference: `DeviceInfo`s, or text such as "cuda:1,cpu".

    `threads` defaults to the processors that the process may use, and `precision` to the
    device's own. `priority` and `performance_mode` reach the devices that have them.
    """

    devices: Sequence[DeviceInfo]
    threads: int | None
    precision: str | None
    priority: str | None
    performance_mode: str | None
    asks_for_a_choice: bool = field(repr=False, compare=False)
    """Whether the user gave a list or `auto`, and so is told which device is chosen."""
    auto_takes_card: ClassVar[bool] = True

    def __init__(
        self,
        devices: Iterable[DeviceInfo | str] | DeviceInfo | str | None = None,
        *,
        threads: int | None = None,
        precision: str | None = None,
        priority: str | None = None,
        performance_mode: str | None = None,
    ) -> None:
        named = ["auto"] if devices is None else devices
        if isinstance(named, str):
            named = [name.strip() for name in named.split(",")]
        elif isinstance(named, DeviceInfo):
            named = [named]
        chosen = tuple(DeviceInfo(d) if isinstance(d, str) else d for d in named)
        if not chosen:
            hint = 'try DeviceInfo("cpu")'
            raise DeviceError("a Context needs at least one device", "invalid_config", hint=hint)
        if threads is not None and threads < 1:
            raise Error(f"threads must be at least 1, not {threads}")
        vars(self).update(precision=precision, priority=priority, performance_mode=performance_mode)
        for name, known in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *known):
                what = name.replace("_", " ")
                raise Error(f"unknown {what} {value!r}", hint=suggest(value, known))
        is_choice = devices is not None and (len(chosen) > 1 or chosen[0].kind == "auto")
        vars(self).update(devices=chosen, threads=threads, asks_for_a_choice=is_choice)

    @property
    def is_auto(self) -> bool:
        """Whether the choice of a device is wholly left to infer-cli."""
        return [*map(str, self.devices)] == ["auto"]

    def replace(self, **changes: Any) -> "Context":
        """Return a copy in which some of the constructor's arguments differ."""
        names = ("devices", "threads", *_CHOICES)
        return Context(**{name: getattr(self, name) for name in names} | changes)

    def pinned_to(self, device: str, precision: str) -> "Context":
        """Return a copy that allows only this device, with its options, and this precision."""
        named = [info for info in self.devices if str(info) == device]
        return self.replace(devices=named[:1] or device, precision=precision)


class WithoutCard(Context):
    """The context of a job that is too short for a card: in it, `auto` means the CPU."""

    auto_takes_card = False

    def __init__(self, context: Context) -> None:
        vars(self).update(vars(context))


def unavailable(info: DeviceInfo, reason: str, remedy: str) -> DeviceError:
    """Make the error for a device that cannot be used on this machine."""
    return DeviceError(f"{info} is unavailable: {reason}", "unavailable", hint=remedy)


def context_or_default(context: object) -> Context:
    """Check the `context` argument of a public function. None gives the default context."""
    if context is not None and not isinstance(context, Context):
        raise Error(f"context must be a Context, not {context!r}", hint='such as Context("cpu")')
    return context or Context()
