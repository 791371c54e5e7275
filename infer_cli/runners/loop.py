"""The streaming loop: read ahead, classify on several threads, and yield results in input order."""

import itertools
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from infer_cli.errors import DeviceError
from infer_cli.runners.runner import Batches, BatchPlan, FinishedBatch, Runner, RunOptions
from infer_cli.sources.source import BytesSource, Source, Sources
from infer_cli.spec.results import Result

if TYPE_CHECKING:
    from concurrent.futures import Future

_BATCHES_AHEAD_PER_WORKER = 4
_MOST_READERS = 8
_SECONDS_TO_FINISH = 1
# A batch is read ahead up to the larger of these. The decoder reads bigger files as it goes.
_PREFETCH_BYTES_PER_BATCH, _PREFETCH_BYTES_PER_IMAGE = 8 << 20, 256 << 10


class LoopRunner(Runner):
    """A runner that classifies one batch at a time on each of its worker threads."""

    def __init__(self, plan: BatchPlan, options: RunOptions) -> None:
        self.plan, self.options = plan, options
        self.task_size = plan.batch_size  # How many sources a worker takes at a time.
        self.tasks_ahead = _BATCHES_AHEAD_PER_WORKER
        self.readers = min(plan.workers, _MOST_READERS)
        self._changed = threading.Condition()
        self._busy_workers, self._closed = 0, False

    @property
    def window(self) -> int:
        return self.tasks_ahead * self.plan.workers * self.task_size

    @abstractmethod
    def classify(self, batch: Sequence[Source], options: RunOptions) -> list[Result]:
        """Return a result for each source of one batch. Several threads call this at once."""

    @abstractmethod
    def release(self) -> None:
        """Free the device. This is called once, when no batch is being classified."""

    def prefetch(self, batch: Sequence[Source]) -> list[Source]:
        """Read a batch's small files into memory, so that its worker never waits for the disk."""
        room = max(_PREFETCH_BYTES_PER_BATCH, _PREFETCH_BYTES_PER_IMAGE * len(batch))
        fetched = []
        for source in batch:
            fetched.append(source := source.prefetched(room))
            room -= len(source.data) if isinstance(source, BytesSource) else 0
        return fetched

    def run(self, sources: Sources) -> Batches:
        if isinstance(sources, list) and len(sources) <= self.task_size:
            if batch := [source for source in sources if source]:  # Not worth starting threads.
                yield self._finish(batch, self.prefetch(batch))
            return
        from concurrent.futures import ThreadPoolExecutor

        def work(batch: list[Source], fetched: "Future[list[Source]]") -> FinishedBatch:
            return self._finish(batch, fetched.result())

        readers = ThreadPoolExecutor(self.readers, "infer-cli-read")
        workers = ThreadPoolExecutor(self.plan.workers, "infer-cli-work")
        under_way: deque[Future[FinishedBatch]] = deque()
        try:
            for batch, pause in _batches(sources, self.task_size):
                if batch:
                    fetched = readers.submit(self.prefetch, batch)
                    under_way.append(workers.submit(work, batch, fetched))
                most = 0 if pause else self.tasks_ahead * self.plan.workers - 1
                while under_way and (len(under_way) > most or under_way[0].done()):
                    yield under_way.popleft().result()
        finally:
            workers.shutdown(wait=False, cancel_futures=True)
            readers.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        """The last worker to finish frees the device. The wait is short, as one may be stuck."""
        with self._changed:
            was_open, self._closed = not self._closed, True
            if was_open and not self._busy_workers:
                self.release()
            self._changed.wait_for(lambda: not self._busy_workers, _SECONDS_TO_FINISH)

    def _finish(self, batch: Sequence[Source], fetched: Sequence[Source]) -> FinishedBatch:
        with self._kept_open():
            return list(zip(batch, self.classify(fetched, self.options), strict=True))

    @contextmanager
    def _kept_open(self) -> Iterator[None]:
        with self._changed:
            if self._closed:
                raise DeviceError("the classifier is closed", "closed")
            self._busy_workers += 1
        try:
            yield
        finally:
            with self._changed:
                self._busy_workers -= 1
                if self._closed and not self._busy_workers:
                    self.release()
                    self._changed.notify_all()


def _batches(sources: Sources, size: int) -> Iterator[tuple[list[Source], bool]]:
    """Yield each batch, and whether a pause follows it. The end counts as a pause."""
    batch: list[Source] = []
    for source in itertools.chain(sources, [None]):
        if source:
            batch.append(source)
        if source is None or len(batch) == size:
            yield batch, source is None
            batch = []
