"""A cap on the memory that all decoding threads and worker processes hold together."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache

_M_MMAP_THRESHOLD = -3


@cache
def return_large_blocks() -> None:
    """Make glibc return large freed blocks to the system. By default each thread keeps its own."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 8 << 20)


class Budget:
    """A semaphore for bytes, first come, first served. A request above the total runs alone."""

    lender: Callable[[int], AbstractContextManager[None]] | None = None
    """In a worker process, what borrows from the parent's budget in place of this one."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition()

    def borrow(self, size: int) -> AbstractContextManager[None]:
        return (self.lender or self._borrow_here)(size)

    @contextmanager
    def _borrow_here(self, size: int) -> Iterator[None]:
        size, ticket = min(size, self._total), object()
        with self._changed:
            self._waiting.append(ticket)
            try:
                self._changed.wait_for(lambda: self._waiting[0] is ticket and size <= self._free)
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
            self._free -= size
        try:
            yield
        finally:
            with self._changed:
                self._free += size
                self._changed.notify_all()


# Always borrowed from in this order, so that two threads cannot wait for each other.
BUDGETS = {"files": Budget(256 << 20), "pixels": Budget(1 << 30)}
