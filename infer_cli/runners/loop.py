"""The one streaming loop: read ahead, classify, and hand back results in input order.

Readers only wait on the disk. Each worker takes a batch from bytes to results. A fixed number of
batches is under way at any time.
"""

import itertools
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING

from infer_cli.devices.context import Context
from infer_cli.runners.runner import Asked, Classifier, Engine
from infer_cli.sources import reading
from infer_cli.sources.finder import Source, Sources
from infer_cli.spec.results import Result
from infer_cli.support.cpus import usable_cpus

if TYPE_CHECKING:
    from concurrent.futures import Future

_BATCHES_AHEAD_PER_WORKER = 4
_MOST_READERS = 8

Done = list[tuple[Source, Result]]
"""One batch, finished."""


def begin(
    classifier: Classifier, context: Context, asked: Asked, sources: Sources
) -> tuple["Loop", list[Source] | None, Sources]:
    """A loop planned for these sources; all of them if they are few; and the sources again."""
    usual = classifier.facts.batch_size
    horizon = 8 * (context.threads or usable_cpus()) * (asked.batch_size or usual)
    seen: list[Source | None] = []
    for source in sources:
        seen.append(source)
        if source is None or len(seen) >= horizon:
            loop = Loop(classifier.start(context, asked, None), asked)
            return loop, None, itertools.chain(seen, sources)
    few = [source for source in seen if source]
    return Loop(classifier.start(context, asked, len(few)), asked, len(few)), few, iter(seen)


class Loop:
    def __init__(self, engine: Engine, asked: Asked, few: int | None = None) -> None:
        self.engine, self.asked, self.plan = engine, asked, engine.plan
        self._alone = few is not None and few <= self.plan.batch_size

    @property
    def window(self) -> int:
        """The most inputs that are under way at once."""
        return _BATCHES_AHEAD_PER_WORKER * self.plan.workers * self.plan.batch_size

    def run(self, sources: Sources) -> Generator[Done, None, None]:
        if self._alone:  # For one batch, threads would only take time to start.
            for batch, _ in self._batches(sources):
                yield from [self._classify(batch, self.read_ahead(batch))] if batch else ()
            return
        from concurrent.futures import ThreadPoolExecutor

        def work(batch: list[Source], contents: "Future[list[bytes | None]]") -> Done:
            return self._classify(batch, contents.result())

        readers = ThreadPoolExecutor(min(self.plan.workers, _MOST_READERS), "infer-cli-read")
        workers = ThreadPoolExecutor(self.plan.workers, "infer-cli-work")
        under_way: deque[Future[Done]] = deque()
        try:
            for batch, pause in self._batches(sources):
                if batch:
                    contents = readers.submit(self.read_ahead, batch)
                    under_way.append(workers.submit(work, batch, contents))
                room = 0 if pause else self.window // self.plan.batch_size - 1
                while under_way and (len(under_way) > room or under_way[0].done()):
                    yield under_way.popleft().result()
        finally:
            workers.shutdown(wait=False, cancel_futures=True)
            readers.shutdown(wait=False, cancel_futures=True)

    def read_ahead(self, batch: Sequence[Source]) -> list[bytes | None]:
        return [None] * len(batch) if self.engine.reads_files else reading.read_ahead(batch)

    def _batches(self, sources: Sources) -> Iterator[tuple[list[Source], bool]]:
        """Each batch, and whether to finish all that is under way before asking for more."""
        batch: list[Source] = []
        for source in itertools.chain(sources, [None]):
            batch += [source] if source else []
            if source is None or len(batch) == self.plan.batch_size:
                yield batch, source is None
                batch = []

    def _classify(self, batch: Sequence[Source], contents: Sequence[bytes | None]) -> Done:
        return list(zip(batch, self.engine.classify(batch, contents, self.asked), strict=True))
