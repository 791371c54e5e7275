"""What a driver implements. It takes whole graphs and arrays, so it can be another process."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from infer_cli.devices.context import DeviceInfo
from infer_cli.errors import DeviceError
from infer_cli.formats.graph import Graph

Tensors = Mapping[str, NDArray[Any]]

TYPES = ("cpu", "gpu", "accelerator", "other")
_MAX_NODES_NAMED = 50


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a device is and can do. It never changes."""

    name: str
    vendor: str
    type: str  # `cpu`, `gpu`, `accelerator` or `other`.
    detail: str = ""  # Free text for people, such as the product and the driver's version.
    precisions: tuple[str, ...] = ("fp32",)
    """What it can compute a float32 graph in: `fp32`, `fp16`, `bf16`. The first is the default."""
    dynamic_shapes: bool = False
    """Without this, `prepare` is called for each set of input shapes, with those filled in."""
    performance_modes: bool = False
    priorities: bool = False
    model_cache: bool = False


@dataclass(frozen=True, kw_only=True)
class Config:
    """How to prepare a model. It asks only for what the description offers."""

    precision: str = "fp32"
    threads: int = 1  # Host threads, over all streams.
    streams: int = 1  # How many callers will be inside `run` at once.
    performance_mode: str | None = None
    """`low`, `medium`, `high` or `extreme`: how much power to trade for speed."""
    priority: str | None = None  # `low`, `medium` or `high`, against other users of the device.
    profile: bool = False  # Whether to record each operator's time, for `Executable.timings`.


class Refusal(NamedTuple):
    """A node that a device cannot run, and why."""

    operator: str
    node: str
    reason: str


class Timing(NamedTuple):
    """How long one run of one node or kernel took."""

    operator: str
    seconds: float


class Executable(ABC):
    """A prepared model."""

    @abstractmethod
    def run(self, inputs: Tensors) -> Tensors:
        """Return the outputs by name. Several threads may call this; the caller owns all arrays.

        The inputs have the graph's names, types and fixed sizes, but may have any strides.
        """

    def close(self) -> None:  # noqa: B027
        """Free the device."""

    def timings(self) -> list[Timing] | None:
        """Return what `Config.profile` recorded, or None if unsupported. Called at most once."""
        return None


class Device(ABC):
    """A driver. Its constructor sets `description`, or raises `DeviceError` with the reason that
    the device is unavailable, and the remedy as the hint.
    """

    description: Description

    def __init__(self, info: DeviceInfo) -> None:
        """Reject any device number or option. A driver that takes them overrides this."""
        if info.device_id:
            raise DeviceError(f"there is no {info}", "unavailable", hint=f"use {info.name}")
        if info.options:
            keys = ", ".join(info.options)
            raise DeviceError(f"{info} takes no options, but got {keys}", "invalid_config")

    def status(self) -> str:
        """Return `available`, `busy` or `offline`, as the device is now."""
        return "available"

    def count(self) -> int:
        """Return how many devices of this kind there are."""
        return 1

    @abstractmethod
    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        """List every node that this device cannot run. Allocates nothing on the device."""

    @abstractmethod
    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        """Compile and upload. With a model cache, also save that as files in `export_to`."""

    def cache_key(self, config: Config) -> str:
        """Return whatever an export depends on besides the graph and the precision."""
        return self.description.detail

    def reload(self, folder: Path, graph: Graph, config: Config) -> Executable:
        """Open what `prepare` exported, or raise a `DeviceError` of the kind `invalid_cache`."""
        raise DeviceError(f"{self.description.name} has no model cache", "invalid_cache")


class BatchingExecutable(Executable):
    """A model on a built-in device that may work best in larger batches than the CPU does."""

    best_batch_size: int | None = None


class RemoteExecutable(Executable):
    """A model that the service has prepared on the device that it hosts."""

    device: str
    precision: str


def unsupported(
    device: str, graph: Graph, refusals: list[Refusal], hint: str | None = None
) -> DeviceError:
    """Make the error that lists the refused nodes, grouped by operator and reason."""
    total = max(len(refusals), sum(graph.summary["operators"].values()))
    groups: dict[tuple[str, str], list[str]] = {}
    for refusal in refusals:
        groups.setdefault((refusal.operator, refusal.reason), []).append(refusal.node or "unnamed")
    limit, parts = max(3, _MAX_NODES_NAMED // len(groups)), []
    for (operator, reason), nodes in groups.items():
        more = f" and {len(nodes) - limit} more" if len(nodes) > limit else ""
        parts.append(f"{operator} ({', '.join(nodes[:limit])}{more}: {reason})")
    message = f"{device} cannot run {len(refusals)} of {total} nodes: {', '.join(parts)}"
    if hint is None and device != "cpu":
        hint = f"--device {device},cpu falls back to the CPU"
    return DeviceError(message, "unsupported", hint=hint)
