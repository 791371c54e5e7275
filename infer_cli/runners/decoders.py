"""`DecoderPool`: worker processes that decode images, away from Python's lock and from the run."""

import os
import pickle
import queue
import subprocess
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

import numpy as np

from infer_cli.errors import Error, ImageError
from infer_cli.preprocess.budget import BUDGETS
from infer_cli.runners import decoder_process
from infer_cli.runners.decoder_process import READY, Borrow, Decoded, send
from infer_cli.sources.source import Source
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

Sample = Array | ImageError

# A fresh interpreter. Forking is unsafe on macOS and beside threads, and multiprocessing's spawn
# would run the user's own script again.
_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[2:]; import {decoder_process.__name__} as worker;"
    "worker.main(int(sys.argv[1]))"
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
        """A file is blamed only when it ends a second worker: the first may have been killed."""
        samples: list[Sample] = []
        number, suspect = self._preprocessors.index(preprocessor), None
        while len(samples) < len(sources):
            try:
                for sample, notes in worker.decode(number, sources[len(samples) :]):
                    samples.append(sample)
                    self._note_once(notes)
            except (EOFError, OSError, pickle.UnpicklingError):
                worker.restart()
                if suspect == len(samples):
                    samples.append(ImageError(CRASHED, "crashed"))
                else:
                    suspect = len(samples)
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
                [sys.executable, "-c", _PROGRAM, str(os.getpid()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pipesize=_PIPE_BYTES if _may_grow_pipes() else -1,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers.
            )
        except OSError as error:
            raise _cannot_start(str(error.strerror)) from error
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._is_ready = False
        with suppress(OSError):  # If it has ended already, the first task finds out.
            send(self._requests, self._preprocessors)

    def decode(self, number: int, sources: list[Source]) -> Iterator[tuple[Sample, list[str]]]:
        if not self._is_ready and not any(line.endswith(READY) for line in self._replies):
            raise _cannot_start(f"it ended with status {self._process.wait()}")
        self._is_ready = True
        send(self._requests, (number, sources))
        for _ in sources:
            reply = self._next_decoded()
            if reply.error:
                yield ImageError(*reply.error), reply.notes
                continue
            sample = np.empty(reply.shape, reply.dtype)
            if self._replies.readinto(sample) != sample.nbytes:  # type: ignore[attr-defined]
                raise EOFError
            yield sample, reply.notes

    def _next_decoded(self) -> Decoded:
        """Lend memory to the worker until it has finished one source."""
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
