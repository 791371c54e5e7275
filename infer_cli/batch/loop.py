"""The one streaming loop: read ahead, decode, predict, and hand back results in input order.

Readers only wait on the disk. Each worker takes a batch from bytes to results, and enters the
model when one of its streams is free. A fixed number of batches is under way at any time.
"""

import itertools
import math
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from infer_cli.batch import planning, reading
from infer_cli.batch.finding import Source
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


class Loop:
    """Everything that can stop a run from starting happens in the constructor."""

    def __init__(
        self,
        task: Task,
        context: Context,
        sources: Iterable[Source],
        top_k: int = 1,
        batch_size: int | None = None,
    ) -> None:
        if top_k < 1:
            raise Error(f"top_k must be at least 1, not {top_k}")
        self.task = task
        _ = task.output, task.recipe, task.labels, task.scores
        self.top_k = min(top_k, task.output.classes or top_k)
        self.threads = context.threads or usable_cpus()
        self.batch_size = planning.batch_size(task, batch_size)

        sources, horizon = iter(sources), 8 * self.threads * self.batch_size
        self.first = list(itertools.islice(sources, horizon))
        """The first sources, which tell whether there is little to do."""
        self._sources = itertools.chain(self.first, sources)
        batches = (
            math.ceil(len(self.first) / self.batch_size) if len(self.first) < horizon else None
        )
        # Waking other threads would cost a small model more than they save.
        small = planning.is_small(task)
        self.streams = self.threads if small else planning.stream_count(batches, self.threads)
        self.model = Model.build(task.graph, context, streams=self.streams)
        self._free_streams = threading.Semaphore(self.streams)

        claimed = self.batch_size > 1 and not task.image.batch
        if claimed and not planning.batches_agree(task, self.model, self.batch_size):
            if batch_size:
                note("the model does not give the same answers in a batch, so it runs without")
            self.batch_size = 1

    def __iter__(self) -> Generator[Result, None, None]:
        readers = ThreadPoolExecutor(min(self.threads, _MOST_READERS), "infer-cli-read")
        workers = ThreadPoolExecutor(self.threads, "infer-cli-work")
        under_way: deque[Future[list[Result]]] = deque()
        try:
            for batch in self._batches():
                contents = readers.submit(reading.read_ahead, batch)
                under_way.append(workers.submit(self._classify, batch, contents))
                full = len(under_way) >= _BATCHES_AHEAD_PER_WORKER * self.threads
                while under_way and (full or under_way[0].done()):
                    yield from under_way.popleft().result()
                    full = False
            while under_way:
                yield from under_way.popleft().result()
        finally:
            workers.shutdown(wait=False, cancel_futures=True)
            readers.shutdown(wait=False, cancel_futures=True)

    def _batches(self) -> Iterator[list[Source]]:
        while batch := list(itertools.islice(self._sources, self.batch_size)):
            yield batch

    def _classify(
        self, batch: Sequence[Source], contents: Future[list[bytes | None]]
    ) -> list[Result]:
        outcomes = [self._tensor(source, data) for source, data in zip(batch, contents.result())]
        samples = [outcome for outcome in outcomes if not isinstance(outcome, ImageError)]
        rankings = iter(rank(self.task, self._predict(samples), self.top_k) if samples else ())
        results = []
        for source, outcome in zip(batch, outcomes):
            if isinstance(outcome, ImageError):
                results.append(Result(source.path, (), str(outcome), outcome.kind))
            elif top := next(rankings):
                results.append(Result(source.path, top))
            else:
                message = "the model gave NaN or infinite scores"
                results.append(Result(source.path, (), message, "invalid_scores"))
        return results

    def _tensor(self, source: Source, data: bytes | None) -> Array | ImageError:
        try:
            if data is not None:
                return self.task.tensor(data)
            with reading.opened(source, self.task.recipe.decode.max_bytes) as file:
                return self.task.tensor(file)
        except ImageError as error:
            return ImageError(str(error), error.kind)  # Without the frames, and their pixels.
        except MemoryError:
            return ImageError("not enough memory for this picture", "too_large")

    def _predict(self, samples: Sequence[Array]) -> Array:
        # A short batch is padded even where the model allows any size: with one shape, memory
        # stays flat and an image's scores do not depend on which others failed.
        batch = self.task.stack(samples, self.batch_size)
        with self._free_streams:
            outputs = self.model.predict([batch])
        return self.task.output.rows(outputs, self.batch_size)[: len(samples)]
