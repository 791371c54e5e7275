"""All that a job needs of a model, so that it can be in this process or in a service.

Nothing on a job's side of this imports NumPy.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from infer_cli.devices.context import Context
from infer_cli.sources.finder import Source
from infer_cli.spec.results import Result

if TYPE_CHECKING:
    from infer_cli.spec.spec import Spec


class Asked(NamedTuple):
    top_k: int = 1
    min_score: float | None = None
    batch_size: int | None = None


class Facts(NamedTuple):
    """What is known before a device is opened, as JSON values."""

    model: str
    """Its digest."""
    recipe: list[dict[str, Any]]
    max_bytes: int
    labels: list[str]
    scores: str
    output_name: str
    classes: int | None
    batch_size: int
    """The usual one."""
    files: list[str]
    """The model's own, and those beside it that were read."""

    def top_k(self, asked: Asked) -> int:
        return min(asked.top_k, self.classes or asked.top_k)


class Plan(NamedTuple):
    """How an engine works."""

    device: str
    runs_on: str
    """The same, or the device behind a service."""
    precision: str
    workers: int
    """How many threads should be inside `classify` at once."""
    batch_size: int


class Engine(ABC):
    plan: Plan
    reads_files = False
    """Whether it has a faster way than to be given them."""

    @abstractmethod
    def classify(
        self, batch: Sequence[Source], contents: Sequence[bytes | None], asked: Asked
    ) -> list[Result]:
        """One result for each source. `contents` has the bytes of those that were read ahead."""

    @abstractmethod
    def close(self) -> None:
        """Free the device."""


class Classifier(ABC):
    @property
    @abstractmethod
    def facts(self) -> Facts: ...

    @abstractmethod
    def spec(self) -> "Spec":
        """The model as loaded in this process, for the work that cannot be done elsewhere."""

    @abstractmethod
    def start(self, context: Context, asked: Asked, few: int | None) -> Engine:
        """Prepare for this many images, or for None many."""
