"""Declaring options, and turning their flat values into the library's typed objects."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import click

from infer_cli.devices import nvidia
from infer_cli.devices.context import Context, DeviceInfo

Command = Callable[..., None]
Decorator = Callable[[Any], Any]


def option(usage: str, help: str, **settings: Any) -> Decorator:
    """Declare an option as `--help` shows it, such as "-k --top-k N". The settings are click's."""
    *names, last = usage.split()
    if last.startswith("-"):
        return click.option(*names, last, help=help, **settings)
    return click.option(*names, metavar=last, help=help, **settings)


def flag(usage: str, help: str) -> Decorator:
    return option(usage, help, is_flag=True)


def number(usage: str, help: str, type: object = float, default: float | None = None) -> Decorator:
    """Declare an option for a float. Unlike click's own types, it refuses NaN and infinity."""

    def finite(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
        if value is not None and not math.isfinite(value):
            raise click.BadParameter(f"{value} is not a number")
        return value

    return option(usage, help, type=type, default=default, callback=finite)


def together(*decorators: Decorator) -> Decorator:
    """Combine several options into one decorator."""
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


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
