"""Turning click's flat values into the library's typed options, once, before a command runs."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from infer_cli.devices import nvidia
from infer_cli.devices.context import Context, DeviceInfo

Command = Callable[..., None]


def grouped(**builders: Callable[..., object]) -> Callable[[Command], Command]:
    """Pass a command objects in place of single values.

    With `@grouped(job=JobOptions)`, the command's argument `job` is a `JobOptions` built from the
    values whose names are among that class's parameters. Later groups can use earlier ones,
    and other arguments are passed as they are.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**values: Any) -> None:
            for name, build in builders.items():
                values[name] = _call_with(build, values)
            _call_with(command, values)

        return call

    return decorate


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
    return Context(
        devices,
        threads=threads,
        precision=precision,
        priority=priority,
        performance_mode=performance_mode,
    )
