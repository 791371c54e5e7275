"""What a device provides. Whole graphs go in and arrays come out, so it can be another process."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from infer_cli.errors import DeviceError
from infer_cli.graph import Graph

Tensors = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Description:
    name: str
    vendor: str
    type: str
    """`cpu`, `gpu` or `accelerator`."""
    precisions: tuple[str, ...] = ("fp32",)
    """The first is the default."""


@dataclass(frozen=True)
class Config:
    """How to prepare a model."""

    precision: str
    threads: int
    """Host threads, over all streams."""
    streams: int
    """How many callers will be inside `run` at once."""
    profile: bool = False
    """Whether to record each operator's time, for `Executable.timings`."""


class Refusal(NamedTuple):
    operator: str
    node: str
    reason: str


class Timing(NamedTuple):
    """One run of one node or kernel."""

    operator: str
    seconds: float


class Executable(ABC):
    """A prepared model."""

    @abstractmethod
    def run(self, inputs: Tensors) -> Tensors:
        """Block until done. Safe to call from several threads; the caller owns the arrays."""

    @abstractmethod
    def close(self) -> None:
        """Free the device."""

    def timings(self) -> list[Timing] | None:
        """What `Config.profile` has recorded, or None if the device cannot. Asked only once."""
        return None


class Device(ABC):
    """Made from a `DeviceInfo`; the constructor raises `DeviceError` if it is unavailable."""

    description: Description

    @abstractmethod
    def refusals(self, graph: Graph, config: Config) -> list[Refusal]:
        """List every node that this device cannot run. Allocates nothing on the device."""

    @abstractmethod
    def prepare(self, graph: Graph, config: Config, export_to: Path | None = None) -> Executable:
        """Compile and upload. A device with a model cache also saves its work in `export_to`."""

    def cache_key(self, config: Config) -> str | None:
        """All but the graph that an export depends on, or None if there is no model cache."""
        return None

    def reload(self, folder: Path, graph: Graph, config: Config) -> Executable:
        """Open what `prepare` exported."""
        raise DeviceError(f"{self.description.name} has no model cache")
