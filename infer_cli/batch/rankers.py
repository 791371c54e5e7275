"""From a batch of files to each one's best classes."""

import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from infer_cli.batch import planning, reading
from infer_cli.batch.finding import Source
from infer_cli.batch.ranking import Ranking, rank
from infer_cli.classifier.task import Task
from infer_cli.errors import ImageError
from infer_cli.model import Model
from infer_cli.notes import note
from infer_cli.preprocess.checks import Array

Outcome = Ranking | ImageError | None
"""None if the scores are not all numbers."""
Lap = Callable[[str], object]
"""Is told of each stage as it ends."""


class Ranker(ABC):
    batch_size: int
    workers: int
    reads_files = False
    """Whether it has a faster way than to be given them."""

    @abstractmethod
    def rank(
        self,
        batch: Sequence[Source],
        contents: Sequence[bytes | None],
        top_k: int,
        lap: Lap | None = None,
    ) -> list[Outcome]: ...

    @abstractmethod
    def model_call(self, samples: Sequence[Array]) -> Callable[[], object]:
        """A call that runs the model alone on one batch of these, for timing."""

    def close(self) -> None:  # noqa: B027
        pass


def ranker_for(
    task: Task,
    model: Model,
    threads: int,
    streams: int,
    batch_size: int | None,
    checked: bool = False,
) -> Ranker:
    """A device that can decode has a way of its own. A `checked` batch size needs no trial run."""
    planning.batch_size(task, batch_size)
    own = getattr(model._prepared, "_ranker", None)
    return (own and own(task, batch_size, checked)) or HostRanker(
        task, model, threads, streams, batch_size, checked
    )


class HostRanker(Ranker):
    """Each worker decodes, and enters the model when one of its streams is free."""

    def __init__(
        self, task: Task, model: Model, threads: int, streams: int, asked: int | None, checked: bool
    ) -> None:
        self._task, self._model, self.workers = task, model, threads
        usual = getattr(model._prepared, "_batch_size", None)
        self._free_streams = threading.Semaphore(streams)
        self.batch_size = size = planning.batch_size(task, asked or usual)
        if asked not in (None, size):
            note(f"--batch-size has no effect: this model takes {size} at a time")
        if (
            size > 1
            and not (checked or task.image.batch)
            and not planning.batches_agree(task, model, size)
        ):
            if asked:
                note("the model does not give the same answers in a batch, so it runs without")
            self.batch_size = 1

    def rank(
        self,
        batch: Sequence[Source],
        contents: Sequence[bytes | None],
        top_k: int,
        lap: Lap | None = None,
    ) -> list[Outcome]:
        task, lap = self._task, lap or str
        decoded = [reading.tensor(task, *pair, lap) for pair in zip(batch, contents)]
        rankings: list[Ranking | None] = []
        if samples := [sample for sample in decoded if not isinstance(sample, ImageError)]:
            # A short batch is padded even where the model allows any size: with one shape, memory
            # stays flat and an image's scores do not depend on which others failed.
            tensor = task.stack(samples, self.batch_size)
            lap("normalize")
            with self._free_streams:
                outputs = self._model.predict([tensor])
            lap("model")
            rankings = rank(task, task.output.rows(outputs, self.batch_size)[: len(samples)], top_k)
        rankings.reverse()
        return [x if isinstance(x, ImageError) else rankings.pop() for x in decoded]

    def model_call(self, samples: Sequence[Array]) -> Callable[[], object]:
        size, endless = self.batch_size, itertools.cycle(samples)
        groups = ([*itertools.islice(endless, size)] for _ in range(0, len(samples), size))
        batches = itertools.cycle([self._task.stack(group, size) for group in groups])
        return lambda: self._model.predict([next(batches)])
