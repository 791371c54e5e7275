"""Notes: what the user should know but what stops nothing, such as a guess or a fallback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

before_logging: list[Callable[[], None]] = []
"""The command's set-up of logging. It is put off, since a client of the service seldom needs it."""

_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(message: str) -> None:
    if (collected := _collected.get()) is not None:
        collected.append(message)
        return
    import logging

    set_up_logging()
    logging.getLogger("infer_cli").warning("%s", message)


def set_up_logging() -> None:
    while before_logging:
        before_logging.pop()()


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Collect this thread's notes in a list, so that the service can pass them to its client."""
    token = _collected.set(collected := list[str]())
    try:
        yield collected
    finally:
        _collected.reset(token)
