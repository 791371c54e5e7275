"""A cap on the memory that all decoding threads hold together."""

import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_M_MMAP_THRESHOLD = -3


@cache
def return_large_blocks() -> None:
    """Have glibc give freed pictures back at once. By default each thread keeps what it freed."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 8 << 20)


class Budget:
    """Bytes lent out first come, first served. A request for more than there is runs alone."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def borrow(self, size: int) -> Iterator[None]:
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
