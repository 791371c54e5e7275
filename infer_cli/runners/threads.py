"""From a batch of files to each one's best classes."""

import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from infer_cli.devices.model import Model
from infer_cli.errors import ImageError
from infer_cli.runners import planning
from infer_cli.sources import reading
from infer_cli.sources.finder import Source
from infer_cli.spec.ranking import Ranking, rank
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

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
    spec: Spec,
    model: Model,
    threads: int,
    streams: int,
    batch_size: int | None,
    checked: bool = False,
) -> Ranker:
    """A device that can decode has a way of its own. A `checked` batch size needs no trial run."""
    planning.batch_size(spec, batch_size)
    own = None
    if model.device.startswith("cuda"):
        from infer_cli.runners.cuda.runner import ranker_for

        own = ranker_for(model.executable, spec, batch_size, checked)  # type: ignore[arg-type]
    return own or HostRanker(spec, model, threads, streams, batch_size, checked)


class HostRanker(Ranker):
    """Each worker decodes, and enters the model when one of its streams is free."""

    def __init__(
        self, spec: Spec, model: Model, threads: int, streams: int, asked: int | None, checked: bool
    ) -> None:
        self._spec, self._model, self.workers = spec, model, threads
        usual = getattr(model.executable, "best_batch_size", None)
        self._free_streams = threading.Semaphore(streams)
        self.batch_size = size = planning.batch_size(spec, asked or usual)
        if asked not in (None, size):
            note(f"--batch-size has no effect: this model takes {size} at a time")
        if (
            size > 1
            and not (checked or spec.input.batch)
            and not planning.batches_agree(spec, model, size)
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
        spec, lap = self._spec, lap or str
        decoded = [reading.tensor(spec, *pair, lap) for pair in zip(batch, contents)]
        rankings: list[Ranking | None] = []
        if samples := [sample for sample in decoded if not isinstance(sample, ImageError)]:
            # A short batch is padded even where the model allows any size: with one shape, memory
            # stays flat and an image's scores do not depend on which others failed.
            tensor = spec.stack(samples, self.batch_size)
            lap("normalize")
            with self._free_streams:
                outputs = self._model.predict([tensor])
            lap("model")
            rankings = rank(spec, spec.output.rows(outputs, self.batch_size)[: len(samples)], top_k)
        rankings.reverse()
        return [x if isinstance(x, ImageError) else rankings.pop() for x in decoded]

    def model_call(self, samples: Sequence[Array]) -> Callable[[], object]:
        size, endless = self.batch_size, itertools.cycle(samples)
        groups = ([*itertools.islice(endless, size)] for _ in range(0, len(samples), size))
        batches = itertools.cycle([self._spec.stack(group, size) for group in groups])
        return lambda: self._model.predict([next(batches)])
