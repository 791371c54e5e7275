"""The one streaming loop: read ahead, decode, predict, and hand back results in input order.

Readers only wait on the disk. Each worker takes a batch from bytes to results, and enters the
model when one of its streams is free. A fixed number of batches is under way at any time.
"""

import itertools
import math
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from infer_cli.batch import planning, reading
from infer_cli.batch.finding import Source, Sources
from infer_cli.batch.ranking import rank
from infer_cli.batch.records import Result
from infer_cli.classifier.task import Task
from infer_cli.context import Context
from infer_cli.cpus import usable_cpus
from infer_cli.errors import Error, ImageError
from infer_cli.model import Model
from infer_cli.notes import note
from infer_cli.preprocess.checks import Array

_BATCHES_AHEAD_PER_WORKER = 4
_MOST_READERS = 8

Done = list[tuple[Source, Result]]
"""One batch, finished."""


class Asked(NamedTuple):
    top_k: int = 1
    min_score: float | None = None
    batch_size: int | None = None


def look_ahead(
    sources: Sources, task: Task, context: Context, batch_size: int | None
) -> tuple[list[Source] | None, Sources]:
    """All the sources if there are only a few, or else None; and the sources again."""
    _ = task.output  # A model that is no classifier is refused before its recipe is guessed.
    horizon = 8 * (context.threads or usable_cpus()) * planning.batch_size(task, batch_size)
    seen: list[Source | None] = []
    for source in sources:
        seen.append(source)
        if source is None or len(seen) >= horizon:
            return None, itertools.chain(seen, sources)
    return [source for source in seen if source], iter(seen)


class Loop:
    """Everything that can stop a run from starting happens in the constructor."""

    def __init__(
        self, task: Task, context: Context, asked: Asked, few: Sequence[Source] | None = None
    ) -> None:
        if asked.top_k < 1:
            raise Error(f"top_k must be at least 1, not {asked.top_k}")
        _ = task.output, task.recipe, task.labels, task.scores
        if asked.min_score is not None and task.output.meaning == "indices":
            raise Error("--min-score needs scores, and this model gives only a class index")
        if (asked.min_score or 0) > 1 and task.scores != "raw":
            raise Error(f"--min-score is {asked.min_score:g}, but scores run from 0 to 1")
        self.task = task
        self.asked = asked
        self.top_k = min(asked.top_k, task.output.classes or asked.top_k)
        self.threads = context.threads or usable_cpus()
        self.batch_size = planning.batch_size(task, asked.batch_size)
        if asked.batch_size not in (None, self.batch_size):
            note(f"--batch-size has no effect: this model takes {self.batch_size} at a time")

        # Waking other threads would cost a small model more than they save.
        many = few is None or planning.is_small(task)
        batches = None if many else math.ceil(len(few or ()) / self.batch_size)
        self.streams = planning.stream_count(batches, self.threads)
        self.model = Model.build(task.graph, context, streams=self.streams)
        self._free_streams = threading.Semaphore(self.streams)

        claimed = self.batch_size > 1 and not task.image.batch
        if claimed and not planning.batches_agree(task, self.model, self.batch_size):
            if asked.batch_size:
                note("the model does not give the same answers in a batch, so it runs without")
            self.batch_size = 1

    @property
    def window(self) -> int:
        """The most inputs that are under way at once."""
        return _BATCHES_AHEAD_PER_WORKER * self.threads * self.batch_size

    def run(self, sources: Sources) -> Generator[Done, None, None]:
        readers = ThreadPoolExecutor(min(self.threads, _MOST_READERS), "infer-cli-read")
        workers = ThreadPoolExecutor(self.threads, "infer-cli-work")
        under_way: deque[Future[Done]] = deque()
        try:
            for batch, pause in self._batches(sources):
                if batch:
                    contents = readers.submit(reading.read_ahead, batch)
                    under_way.append(workers.submit(self._classify, batch, contents))
                room = 0 if pause else self.window // self.batch_size - 1
                while under_way and (len(under_way) > room or under_way[0].done()):
                    yield under_way.popleft().result()
        finally:
            workers.shutdown(wait=False, cancel_futures=True)
            readers.shutdown(wait=False, cancel_futures=True)

    def _batches(self, sources: Sources) -> Iterator[tuple[list[Source], bool]]:
        """Each batch, and whether to finish all that is under way before asking for more."""
        batch: list[Source] = []
        for source in itertools.chain(sources, [None]):
            batch += [source] if source else []
            if source is None or len(batch) == self.batch_size:
                yield batch, source is None
                batch = []

    def _classify(self, batch: Sequence[Source], contents: Future[list[bytes | None]]) -> Done:
        outcomes = [reading.tensor(self.task, *pair) for pair in zip(batch, contents.result())]
        samples = [outcome for outcome in outcomes if not isinstance(outcome, ImageError)]
        rankings = iter(rank(self.task, self._predict(samples), self.top_k) if samples else ())
        results, least = [], self.asked.min_score
        for source, outcome in zip(batch, outcomes):
            if isinstance(outcome, ImageError):
                results.append(Result(source.path, (), str(outcome), outcome.kind))
            elif top := next(rankings):
                unsure = least is not None and (top[0].score or 0) < least
                results.append(Result(source.path, top, unsure=unsure))
            else:
                message = "the model gave NaN or infinite scores"
                results.append(Result(source.path, (), message, "invalid_scores"))
        return list(zip(batch, results))

    def _predict(self, samples: Sequence[Array]) -> Array:
        # A short batch is padded even where the model allows any size: with one shape, memory
        # stays flat and an image's scores do not depend on which others failed.
        batch = self.task.stack(samples, self.batch_size)
        with self._free_streams:
            outputs = self.model.predict([batch])
        return self.task.output.rows(outputs, self.batch_size)[: len(samples)]
