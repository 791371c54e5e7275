"""The program of a worker process, which turns sources into samples, and the messages to it.

The parent sends the list of preprocessors, and then (preprocessor's number, sources) for each
task. For each source the worker sends any number of `Borrow`s, each answered once the memory is
free, and then a `Decoded`.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from infer_cli.errors import ImageError
from infer_cli.preprocess.budget import BUDGETS
from infer_cli.support.notes import collecting

READY = b"infer-cli decoder ready\n"
_SECONDS_BETWEEN_CHECKS = 0.2


class Borrow(NamedTuple):
    """A request for memory from one of the budgets that all workers share."""

    budget: str
    size: int  # Zero gives back what was borrowed from it.


class Decoded(NamedTuple):
    """The end of one source. Unless there is an error, the sample's bytes follow."""

    shape: tuple[int, ...]
    dtype: str
    error: tuple[str, str] | None  # The message and the kind.
    notes: list[str]


def send(pipe: IO[bytes], message: object, payload: bytes | memoryview = b"") -> None:
    pipe.write(pickle.dumps(message))
    pipe.write(payload)
    pipe.flush()


def main(parent: int) -> None:
    requests, replies = sys.stdin.buffer, open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # What a library prints must not end up among the replies.
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()

    @contextmanager
    def borrow(budget: str, size: int) -> Iterator[None]:
        send(replies, Borrow(budget, size))
        pickle.load(requests)
        try:
            yield
        finally:
            send(replies, Borrow(budget, 0))

    for name, budget in BUDGETS.items():
        budget.lender = partial(borrow, name)
    try:
        preprocessors = pickle.load(requests)
        replies.write(READY)
        replies.flush()
        while True:
            number, sources = pickle.load(requests)
            for source in sources:
                with collecting() as notes:
                    sample = source.to_sample(preprocessors[number])
                _reply(replies, sample, notes)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):  # The parent has ended.
        os._exit(0)


def _reply(replies: IO[bytes], sample: Any, notes: list[str]) -> None:
    if isinstance(sample, ImageError):
        send(replies, Decoded((), "", (str(sample), sample.kind), notes))
    else:
        send(replies, Decoded(sample.shape, sample.dtype.str, None, notes), sample.tobytes())


def _exit_after(parent: int) -> None:
    """An idle worker sees its pipe close, but one that is stuck in a file would never look."""
    while sys.platform == "win32" or os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_CHECKS)
    os._exit(0)
