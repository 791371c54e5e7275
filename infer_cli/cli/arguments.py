"""Turning click's flat values into the library's typed options, once, before a command runs."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from infer_cli.devices import nvidia
from infer_cli.devices.context import Context, DeviceInfo

Command = Callable[..., None]


def typed_options(command: Command) -> Command:
    """Let a command take groups of options in place of single values.

    An argument annotated with a class of ours, such as `job: JobOptions`, is built from the values
    whose names are among that class's parameters. Other arguments are passed as they are.
    """

    @functools.wraps(command)
    def call(**values: Any) -> None:
        for name, parameter in inspect.signature(command).parameters.items():
            if (group := parameter.annotation).__module__.startswith("infer_cli."):
                values[name] = _call_with(make_context if group is Context else group, values)
        _call_with(command, values)

    return call


def _call_with(function: Callable[..., object], values: Mapping[str, Any]) -> object:
    names = inspect.signature(function).parameters
    return function(**{name: values[name] for name in names if name in values})


def make_context(
    device: str | None,
    device_option: Mapping[str, str],
    threads: int | None,
    precision: str | None = None,
    priority: str | None = None,
    performance_mode: str | None = None,
    shard: tuple[int, int] | None = None,
) -> Context:
    if shard and (cards := nvidia.usable_cards()) > 1:  # Shards take the cards in turn.
        card = f"cuda:{(shard[0] - 1) % cards}"
        replacements = {"auto": f"{card},cpu", "cuda": card}
        names = (name.strip() for name in (device or "auto").split(","))
        device = ",".join(replacements.get(name.lower(), name) for name in names)
    devices: str | list[DeviceInfo] | None = device
    if device_option:
        first, *others = Context(device).devices
        devices = [DeviceInfo(first.name, first.device_id, device_option), *others]
    settings = {"precision": precision, "priority": priority, "performance_mode": performance_mode}
    return Context(devices, threads=threads, **settings)
