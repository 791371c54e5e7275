"""Each label's average precision, which takes every image's score for it."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from infer_cli.errors import Error
from infer_cli.evaluation.metrics import Classes
from infer_cli.sources.source import Source
from infer_cli.support.arrays import Array

_BYTES_IN_MEMORY = 16 << 20  # Scores are written, and read back, in pieces of about this size.
_SCORE = np.dtype(np.float32)


class ScoreTable:
    """The scores of each image for the labels that some image truly has.

    That can be gigabytes, so they go to a temporary file. It holds blocks of images, and within a
    block each label's scores lie together.
    """

    def __init__(self, truth: Mapping[Source, Classes]) -> None:
        self._truth = truth
        self._labels = np.array(sorted({i for classes in truth.values() for i in classes}), int)
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._unwritten: list[Array] = []
        self._block_sizes: list[int] = []
        self._images = 0
        self._true_for: defaultdict[int, list[int]] = defaultdict(list)  # Each label's images.

    def add(self, source: Source, scores: Array | None) -> None:
        """An image that failed has no scores, and comes last for every label."""
        if source not in self._truth:
            return
        for label in self._truth[source]:
            self._true_for[label].append(self._images)
        self._images += 1
        row = np.full(len(self._labels), -np.inf) if scores is None else scores[self._labels]
        self._unwritten.append(row.astype(_SCORE))
        if len(self._unwritten) * self._unwritten[0].nbytes >= _BYTES_IN_MEMORY:
            self._write_block()

    def average_precisions(self) -> dict[int, float]:
        """Return each label's average precision, and remove the file."""
        self._write_block()
        found, step = {}, max(1, _BYTES_IN_MEMORY // (_SCORE.itemsize * self._images))
        with self._file:
            for start in range(0, len(self._labels), step):
                labels = self._labels[start : start + step].tolist()
                for label, scores in zip(labels, self._read(start, len(labels))):
                    found[label] = average_precision(scores, scores[self._true_for[label]])
        return found

    def _write_block(self) -> None:
        if self._unwritten:
            with _storage_errors():
                self._file.write(np.column_stack(self._unwritten).tobytes())
            self._block_sizes.append(len(self._unwritten))
            self._unwritten.clear()

    def _read(self, first_label: int, count: int) -> Array:
        """Return a row of all the images' scores for each of `count` labels."""
        parts, block_start = [], 0
        for images in self._block_sizes:
            with _storage_errors():
                self._file.seek((block_start + first_label * images) * _SCORE.itemsize)
                data = self._file.read(count * images * _SCORE.itemsize)
            parts.append(np.frombuffer(data, _SCORE).reshape(count, images))
            block_start += len(self._labels) * images
        return np.hstack(parts)


def average_precision(scores: Array, true_scores: Array) -> float:
    """Average, over the images that have a label, the precision among all that score as high."""

    def at_least_as_high(among: Array) -> Array:
        return np.asarray(len(among) - np.searchsorted(np.sort(among), true_scores))

    return float(np.mean(at_least_as_high(true_scores) / at_least_as_high(scores)))


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "free some space, or set TMPDIR to a folder with room"
        raise Error(f"cannot keep the scores for average precision: {error}", hint=hint) from None
