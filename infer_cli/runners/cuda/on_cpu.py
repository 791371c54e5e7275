"""`CpuDecoder`: decoding the images that the card does not take."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from infer_cli.runners.batching import IMAGES_WORTH_PROCESSES
from infer_cli.runners.decoders import DecoderPool, Sample
from infer_cli.sources.source import Source
from infer_cli.spec.preprocessor import Preprocessor

_IMAGES_PER_TASK = 4


class CpuDecoder:
    """It starts on threads, and changes to worker processes once there have been many images."""

    def __init__(self, preprocessor: Preprocessor, threads: int) -> None:
        self._preprocessor, self._size = preprocessor, threads
        self._threads = ThreadPoolExecutor(threads, "infer-cli-decode")
        self._lock, self._count = threading.Lock(), 0
        self._pool: DecoderPool | None = None

    def start(self, sources: Sequence[Source]) -> Iterator[Sample]:
        """Begin on all the sources, and return at once. The iterator waits for their samples."""
        with self._lock:
            self._count += len(sources)
            if self._count >= IMAGES_WORTH_PROCESSES and not self._pool:
                self._pool = DecoderPool([self._preprocessor], self._size)
        if not (pool := self._pool):
            return self._threads.map(lambda source: source.to_sample(self._preprocessor), sources)
        starts = range(0, len(sources), _IMAGES_PER_TASK)
        tasks = (sources[start : start + _IMAGES_PER_TASK] for start in starts)
        done = self._threads.map(lambda task: pool.decode(task, self._preprocessor), tasks)
        return itertools.chain.from_iterable(done)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._pool:
            self._pool.close()
