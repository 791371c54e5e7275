"""Sources whose bytes have to be fetched or unpacked, and reading those ahead of the work."""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from infer_cli.errors import ImageError
from infer_cli.sources.source import BytesSource, FailedSource, Source, Sources

T = TypeVar("T")

_REQUESTS_AT_ONCE = 32
_MOST_AHEAD, _MOST_BYTES_AHEAD = 64, 64 << 20
_MOST_BYTES_HELD = 1 << 30  # Past this the run pauses, until it has finished with what it holds.


class FetchedSource(Source):
    """A remote object, a member of an archive or a row of a table. It is read whole."""

    _held: bytes | ImageError | None = None

    @abstractmethod
    def fetch(self, max_bytes: int) -> bytes:
        """Return the content, or raise `ImageError`. Never hold much more than `max_bytes`."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None}

    def open(self, max_bytes: int) -> AbstractContextManager[bytes]:
        if isinstance(held := self._held, ImageError):
            raise ImageError(str(held), held.kind)
        return nullcontext(self.fetch(max_bytes) if held is None else held)

    def can_reopen(self) -> bool:
        return True

    def loaded(self, max_bytes: int) -> Source:
        try:
            return BytesSource(self.name, self.key, data=self.content(max_bytes))
        except ImageError as error:
            return FailedSource(self, ImageError(str(error), error.kind))

    def hold(self, max_bytes: int) -> int:
        """Keep the content, or why there is none, until `release`. Return its size."""
        try:
            self._held = data = self.fetch(max_bytes)
        except ImageError as error:
            self._held, data = ImageError(str(error), error.kind), b""
        return len(data)

    def release(self) -> int:
        """Return the size of what was held."""
        held, self._held = self._held, None
        return len(held) if isinstance(held, bytes) else 0


class ReadAhead:
    """Has slow sources hold their bytes from before a runner takes them until they are released."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._lock, self._bytes_held = max_bytes, threading.Lock(), 0

    def sources(self, sources: Sources) -> Iterator[Source | None]:
        for pair in ahead(sources, self._hold):
            yield pair and pair[0]
            if pair and (size := pair[1]):
                with self._lock:
                    self._bytes_held += size
                if self._bytes_held > _MOST_BYTES_HELD:
                    yield None

    def release(self, source: Source) -> None:
        if isinstance(source, FetchedSource):
            with self._lock:
                self._bytes_held -= source.release()

    def _hold(self, source: Source) -> int:
        is_slow = source.reading != "direct" and isinstance(source, FetchedSource)
        return source.hold(self._max_bytes) if is_slow else 0  # type: ignore[attr-defined]


def in_memory(sources: Iterable[Source], max_bytes: int) -> Iterator[Source]:
    """Yield each slow source's content in its place. Give them in the order they were found in."""

    def load(source: Source) -> Source:
        return source if source.reading == "direct" else source.loaded(max_bytes)

    return (pair[1] for pair in ahead(sources, load) if pair)


def ahead(sources: Sources, work: Callable[[Source], T]) -> Iterator[tuple[Source, T] | None]:
    """Yield each source with what `work` makes of it, in order, and the pauses between them.

    For slow sources the work is begun early: on many remote objects at once, and on the members
    of a stream one after another.
    """
    pools = {"remote": ThreadPoolExecutor(_REQUESTS_AT_ONCE), "in order": ThreadPoolExecutor(1)}
    waiting: deque[tuple[Source, Future[T] | None, int]] = deque()
    waiting_bytes = 0

    def first() -> tuple[Source, T]:
        nonlocal waiting_bytes
        source, future, size = waiting.popleft()
        waiting_bytes -= size
        return source, future.result() if future else work(source)

    def has_to_wait() -> bool:
        future = waiting[0][1]
        is_full = len(waiting) >= _MOST_AHEAD or waiting_bytes > _MOST_BYTES_AHEAD
        return is_full or not future or future.done()

    try:
        for source in sources:
            if source and source.reading == "direct" and not waiting:
                yield source, work(source)
                continue
            if source:
                pool = pools.get(source.reading)
                future = pool.submit(work, source) if pool else None
                waiting.append((source, future, source.listed_size))
                waiting_bytes += source.listed_size
            while waiting and (not source or has_to_wait()):
                yield first()
            if not source:
                yield None
        while waiting:
            yield first()
    finally:
        for pool in pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
