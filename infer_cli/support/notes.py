"""Things that the user should know but that stop nothing: guesses, fallbacks, skipped files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

before_logging: list[Callable[[], None]] = []
"""Called once, before the first note. Most runs have none, and need not import logging."""

_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(message: str) -> None:
    if (collected := _collected.get()) is not None:
        collected.append(message)
        return
    import logging

    while before_logging:
        before_logging.pop()()
    logging.getLogger("infer_cli").warning("%s", message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Keep this thread's notes, for whoever the work is being done for."""
    token = _collected.set(collected := list[str]())
    try:
        yield collected
    finally:
        _collected.reset(token)
