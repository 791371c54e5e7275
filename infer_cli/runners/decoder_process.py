"""The program of a worker process, which turns sources into samples, and the messages to it.

The parent sends the list of preprocessors, and then one `Task` after another. For each, the worker
sends any number of `Borrow`s, which are answered once the memory is free, and then a `Decoded`.
One reply for many images spares the parent's lock.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from infer_cli.errors import ImageError
from infer_cli.preprocess.budget import BUDGETS
from infer_cli.sources.source import Source
from infer_cli.support.arrays import Array
from infer_cli.support.notes import collecting

READY = b"infer-cli decoder ready\n"
_SECONDS_BETWEEN_CHECKS = 0.2


class Borrow(NamedTuple):
    """A request for memory from one of the budgets that all workers share."""

    budget: str
    size: int  # Zero gives back what was borrowed from it.


class Task(NamedTuple):
    preprocessor: int  # Its place in the list.
    folder: str  # The parent's working folder, from which relative paths start.
    sources: list[Source]


class Decoded(NamedTuple):
    """The end of a task. The bytes of its samples follow."""

    outcomes: list[tuple[tuple[int, ...], str] | ImageError]  # A sample's is its shape and type.
    notes: list[str]


def send(pipe: IO[bytes], message: object, payload: Iterable[Array] = ()) -> None:
    """Send it all in one write, which wakes the reader less often."""
    pipe.write(b"".join([pickle.dumps(message), *(np.ascontiguousarray(x).data for x in payload)]))
    pipe.flush()


def main(parent: int) -> None:
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    # What a library reads or prints must not get mixed up with the messages.
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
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
            task: Task = pickle.load(requests)
            with suppress(OSError):
                os.chdir(task.folder)
            with collecting() as notes:
                samples = [s.to_sample(preprocessors[task.preprocessor]) for s in task.sources]
            outcomes = [x if isinstance(x, ImageError) else (x.shape, x.dtype.str) for x in samples]
            payload = (x for x in samples if not isinstance(x, ImageError))
            send(replies, Decoded(outcomes, notes), payload)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):  # The parent has ended.
        os._exit(0)


def _exit_after(parent: int) -> None:
    """An idle worker sees its pipe close, but one that is stuck in a file would never look."""
    while sys.platform == "win32" or os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_CHECKS)
    os._exit(0)
