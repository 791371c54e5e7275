"""`DecoderPool`: worker processes that decode images, away from Python's lock and from the run."""

import math
import os
import pickle
import queue
import subprocess
import sys
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import accumulate

import numpy as np

from infer_cli.errors import Error, ImageError
from infer_cli.preprocess.budget import BUDGETS
from infer_cli.runners import decoder_process
from infer_cli.runners.decoder_process import READY, Borrow, Decoded, Task, send
from infer_cli.sources.source import Source
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

Sample = Array | ImageError

# A fresh interpreter. Forking is unsafe on macOS and beside threads, and multiprocessing's spawn
# would run the user's own script again.
_PROGRAM = (
    "import gc, sys; gc.set_threshold(50_000); sys.path[:] = sys.argv[2:];"
    f"import {decoder_process.__name__} as worker; worker.main(int(sys.argv[1]))"
)
_PIPE_BYTES = 1 << 20  # A worker can then write a whole sample without waiting for the reader.
CRASHED = "it crashed the decoder, and is left alone until it changes"


class DecoderPool:
    """The processes start at once, so that they get ready while the model loads."""

    def __init__(self, preprocessors: Sequence[Preprocessor], size: int) -> None:
        self._preprocessors, self._notes = list(preprocessors), set[str]()
        self._workers = [_Worker(self._preprocessors) for _ in range(size)]
        self._idle = queue.LifoQueue[_Worker]()  # The one that ran last has the warmest cache.
        for worker in self._workers:
            self._idle.put(worker)
        self.close = weakref.finalize(self, _close_all, self._workers)

    def decode(self, sources: Sequence[Source], preprocessor: Preprocessor) -> list[Sample]:
        """Decode with one of the pool's preprocessors. Several threads may call this."""
        return self.decode_and_keep(sources, preprocessor)[0]

    def decode_and_keep(
        self, sources: Sequence[Source], preprocessor: Preprocessor
    ) -> tuple[list[Sample], list[Source]]:
        """Also return sources that can be decoded again, even where a pipe has been read."""
        max_bytes = preprocessor.recipe.decode.max_bytes
        sendable = [source.for_another_process(max_bytes) for source in sources]
        worker = self._idle.get()
        try:
            done = self._decode_on(worker, [*filter(None, sendable)], preprocessor)
        except BaseException:
            worker.kill()  # Its replies would otherwise be taken for the next task's.
            raise
        finally:
            self._idle.put(worker)
        in_order = iter(done)
        pairs = list(zip(sources, sendable))
        samples = [next(in_order) if sent else here.to_sample(preprocessor) for here, sent in pairs]
        return samples, [sent or here for here, sent in pairs]

    def _decode_on(
        self, worker: "_Worker", sources: list[Source], preprocessor: Preprocessor
    ) -> list[Sample]:
        """After a crash the sources are tried singly, so a worker that was killed costs none."""
        if (samples := self._attempt(worker, sources, preprocessor)) is not None:
            return samples
        singly = (self._attempt(worker, [source], preprocessor) for source in sources)
        return [one[0] if one else ImageError(CRASHED, "crashed") for one in singly]

    def _attempt(
        self, worker: "_Worker", sources: list[Source], preprocessor: Preprocessor
    ) -> list[Sample] | None:
        """Return None if the worker ended, in which case it has been started again."""
        task = Task(self._preprocessors.index(preprocessor), _working_folder(), sources)
        try:
            samples, notes = worker.decode(task)
        except (EOFError, OSError, pickle.UnpicklingError):
            worker.restart()
            return None
        self._note_once(notes)
        return samples

    def _note_once(self, notes: list[str]) -> None:
        for text in notes:
            if text not in self._notes:
                self._notes.add(text)
                note(text)


class _Worker:
    def __init__(self, preprocessors: list[Preprocessor]) -> None:
        self._preprocessors, self.is_closed = preprocessors, False
        self._start()

    def _start(self) -> None:
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(os.getpid()), *map(os.path.abspath, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pipesize=_PIPE_BYTES if _may_grow_pipes() else -1,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                # Ctrl-C is for the parent, which then ends its workers. A session of its own would
                # do too, but Linux gives each session the share that all our threads get together.
                process_group=0,
            )
        except OSError as error:
            raise _cannot_start(str(error.strerror)) from error
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._is_ready = False
        with suppress(OSError):  # If it has ended already, the first task finds out.
            send(self._requests, self._preprocessors)

    def decode(self, task: Task) -> tuple[list[Sample], list[str]]:
        if not self._wait_until_ready():
            self.restart()  # It may only have been killed.
            if not self._wait_until_ready():
                raise _cannot_start(f"it ended with status {self._process.wait()}")
        send(self._requests, task)
        outcomes, notes = self._next_decoded()
        sizes = [
            math.prod(o[0]) * np.dtype(o[1]).itemsize for o in outcomes if isinstance(o, tuple)
        ]
        data = np.empty(sum(sizes), np.uint8)
        if self._replies.readinto(data) != data.size:  # type: ignore[attr-defined]
            raise EOFError
        parts = (data[end - size : end] for size, end in zip(sizes, accumulate(sizes)))
        samples = [
            next(parts).view(o[1]).reshape(o[0]) if isinstance(o, tuple) else o for o in outcomes
        ]
        return samples, notes

    def _wait_until_ready(self) -> bool:
        """Python's start-up may print something of its own first."""
        self._is_ready = self._is_ready or any(line.endswith(READY) for line in self._replies)
        return self._is_ready

    def _next_decoded(self) -> Decoded:
        """Lend memory to the worker until it has finished its task."""
        with ExitStack() as all_loans:
            loans: dict[str, ExitStack] = {}
            while isinstance(message := pickle.load(self._replies), Borrow):
                if message.size:
                    loan = loans[message.budget] = all_loans.enter_context(ExitStack())
                    loan.enter_context(BUDGETS[message.budget].borrow(message.size))
                    send(self._requests, None)
                else:
                    loans.pop(message.budget).close()
            decoded: Decoded = message
            return decoded

    def restart(self) -> None:
        if self.is_closed:
            raise _cannot_start("the classifier is closed")
        self.kill()
        self.wait()
        self._start()

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> None:
        self._process.wait()
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()


def _close_all(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.is_closed = True
        worker.kill()
    for worker in workers:
        worker.wait()


def _working_folder() -> str:
    with suppress(OSError):  # It may have been deleted.
        return os.getcwd()
    return ""


def _may_grow_pipes() -> bool:
    """Linux refuses that to a user who has too many large pipes already."""
    with suppress(ImportError, AttributeError, OSError):
        import fcntl

        with ExitStack() as ends:
            for end in (pipe := os.pipe()):
                ends.callback(os.close, end)
            return bool(fcntl.fcntl(pipe[0], fcntl.F_SETPIPE_SZ, _PIPE_BYTES))
    return False


def _cannot_start(reason: str) -> Error:
    return Error(f"cannot start a process to decode images: {reason}", hint="try fewer --threads")
