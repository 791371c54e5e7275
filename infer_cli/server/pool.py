"""Prepared models, kept warm under a memory cap, and the turns that clients take on them."""

import heapq
import itertools
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from infer_cli.errors import DeviceError
from infer_cli.support.notes import collecting

_PRIORITY_ORDER = {"high": 0, "medium": 1, None: 1, "low": 2}


class _Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T", bound=_Closable)


class Blueprint(NamedTuple, Generic[T]):
    """How to build a prepared model. Clients hold these, so that the pool may drop the model."""

    key: Hashable
    size: int  # An estimate of its memory, in bytes.
    build: Callable[[], T]


@dataclass
class _Entry:
    size: int
    users: int = 1
    value: Any = None
    notes: tuple[str, ...] = ()


class ModelPool:
    """A model is held only during a call, so a client that stalls keeps none in memory."""

    def __init__(self, cap: int) -> None:
        self.cap = cap
        self._changed = threading.Condition()
        self._entries: dict[Hashable, _Entry] = {}  # The least recently used first.
        self._waiting_for_room = 0

    def sizes(self) -> list[int]:
        with self._changed:
            return [entry.size for entry in self._entries.values()]

    def notes(self, blueprint: Blueprint[T]) -> tuple[str, ...]:
        """Return the notes that were given while a model, now in use, was built."""
        return self._entries[blueprint.key].notes

    @contextmanager
    def use(self, blueprint: Blueprint[T]) -> Iterator[T]:
        """Hold a model for one call, building it first if it is not in the pool."""
        entry = self._reserve(blueprint)
        try:
            if entry.value is None:
                with collecting() as notes:
                    value = blueprint.build()
                with self._changed:
                    entry.value, entry.notes = value, tuple(notes)
                    self._changed.notify_all()
            yield entry.value
        finally:
            with self._changed:
                entry.users -= 1
                if entry.value is None:
                    del self._entries[blueprint.key]
                self._changed.notify_all()

    def drop(self, key: Hashable) -> None:
        with self._changed:
            if (entry := self._entries.get(key)) and not entry.users:
                self._entries.pop(key).value.close()
                self._changed.notify_all()

    def _reserve(self, blueprint: Blueprint[T]) -> _Entry:
        if blueprint.size > self.cap:
            raise DeviceError(
                f"the model needs about {blueprint.size / 1e6:,.0f} MB, "
                f"and the service may use {self.cap / 1e6:,.0f} MB",
                "out_of_memory",
                hint="start it with a larger --max-memory, or use a smaller --batch-size",
            )
        with self._changed:
            # Busy models have to fall idle some time, or whoever needs their room would starve.
            self._changed.wait_for(lambda: not self._waiting_for_room)
            while True:
                if (entry := self._entries.get(blueprint.key)) and entry.value is not None:
                    entry.users += 1
                    self._entries[blueprint.key] = self._entries.pop(blueprint.key)
                    return entry
                if not entry and self._make_room(blueprint.size):
                    entry = self._entries[blueprint.key] = _Entry(blueprint.size)
                    return entry
                self._waiting_for_room += not entry
                self._changed.wait()
                self._waiting_for_room -= not entry
                if not entry and not self._waiting_for_room and self._has_room(blueprint.size):
                    self._changed.notify_all()

    def _has_room(self, size: int) -> bool:
        return size + sum(entry.size for entry in self._entries.values() if entry.users) <= self.cap

    def _make_room(self, size: int) -> bool:
        if not self._has_room(size):
            return False
        for key in list(self._entries):
            if size + sum(self.sizes()) > self.cap:
                self.drop(key)
        return True


class PrioritySemaphore:
    """Lets `count` calls work at once. Of those that wait, the highest priority goes first."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._lock = threading.Lock()
        self._waiting: list[tuple[int, int, threading.Event]] = []
        self._tickets = itertools.count()

    @property
    def busy(self) -> bool:
        return not self._free

    @contextmanager
    def turn(self, priority: str | None) -> Iterator[None]:
        rank, my_turn = _PRIORITY_ORDER[priority], threading.Event()
        with self._lock:
            if self._free:
                self._free -= 1
                my_turn.set()
            else:
                heapq.heappush(self._waiting, (rank, next(self._tickets), my_turn))
        my_turn.wait()
        try:
            yield
        finally:
            with self._lock:
                if self._waiting:
                    heapq.heappop(self._waiting)[2].set()
                else:
                    self._free += 1
