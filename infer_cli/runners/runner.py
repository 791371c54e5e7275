"""The `Runner` interface, and the plain values that cross it.

A client of the service uses these too, so nothing here imports NumPy.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from infer_cli.sources.source import Source, Sources
from infer_cli.spec.results import Result

FinishedBatch = list[tuple[Source, Result]]
Batches = Generator[FinishedBatch, None, None]


class RunOptions(NamedTuple):
    """Each field is the option of that name."""

    top_k: int = 1
    min_score: float | None = None
    batch_size: int | None = None


class SpecInfo(NamedTuple):
    """What a job needs to know of a Spec, as JSON values, since the Spec may be in the service."""

    model: str  # The graph's digest.
    recipe: list[dict[str, Any]]
    max_bytes: int
    labels: list[str]
    scores: str
    output_name: str
    classes: int | None
    batch_size: int  # The batch size on a CPU, unless another is asked for.
    files: list[str]  # The model's own files, and its sidecar files.
    min_score: float | None = None
    threshold: float | None = None
    is_multi_label: bool = False

    def limit_top_k(self, top_k: int) -> int:
        return min(top_k, self.classes or top_k)


class Workload(NamedTuple):
    """What is known of a job when its runner is started."""

    first: Sequence[Source]  # Its first sources.
    total: int | None  # How many there are in all, or None if there are more than `first`.
    may_approximate: bool  # Whether guarded low precision and the SIMD resize are allowed.
    fast: bool = False
    stages: dict[str, Any] | None = None  # Those of the run that is being resumed.


class BatchPlan(NamedTuple):
    """Where a runner works, and how it divides the work."""

    device: str
    runs_on: str  # The same as `device`, unless that is a service: then the device that it hosts.
    precision: str
    workers: int  # How many batches are worked on at once.
    batch_size: int


class Runner(ABC):
    """Sources in, results out, in order."""

    plan: BatchPlan
    reads_elsewhere = False  # Whether other machines read the sources, so that none is read ahead.
    stages: dict[str, Any] | None = None  # What a guarded runner chose, for a resume to keep.

    @property
    @abstractmethod
    def window(self) -> int:
        """The most sources that are under way at once."""

    @abstractmethod
    def run(self, sources: Sources) -> Batches:
        """Yield a result for every source, a batch at a time. A bad input gives a failed result."""

    @abstractmethod
    def close(self) -> None:
        """Free the device. Calling this again does nothing."""

    def suits(self, count: int | None) -> bool:
        """Whether it would be about as quick on `count` images as a runner started for them."""
        return True
