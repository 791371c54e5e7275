"""With `--raw`, a RAW file and the JPEG beside it are one photograph."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TypeVar

from infer_cli.runners.runner import Batches, FinishedBatch
from infer_cli.sources.names import RAW_SUFFIXES, suffix_of

T = TypeVar("T")

_CAMERAS_OWN = (".jpg", ".jpeg", ".heic", ".hif")  # What a camera saves beside its RAW file.


def stem_of(key: str) -> str:
    return os.path.splitext(key)[0]


def is_raw(key: str) -> bool:
    return suffix_of(key) in RAW_SUFFIXES


def are_a_pair(key: str, other: str) -> bool:
    raw, developed = (key, other) if is_raw(key) else (other, key)
    return is_raw(raw) and suffix_of(developed) in _CAMERAS_OWN and stem_of(key) == stem_of(other)


def photographs(items: Iterable[T], key_of: Callable[[T], str]) -> Iterator[list[T]]:
    """Group neighbours that are one photograph, with the JPEG first. Any other is on its own."""
    for _, group in itertools.groupby(items, lambda item: stem_of(key_of(item))):
        keyed = sorted(((key_of(item), item) for item in group), key=lambda pair: is_raw(pair[0]))
        paired = {a for (a, _), (b, _) in itertools.permutations(keyed, 2) if are_a_pair(a, b)}
        yield from ([item] for key, item in keyed if key not in paired)
        if paired:
            yield [item for key, item in keyed if key in paired]


def with_pairs_together(batches: Batches) -> Batches:
    """Hold back the end of each batch, whose partner may begin the next."""
    held: FinishedBatch = []
    with closing(batches):
        for batch in batches:
            batch, last = held + batch, stem_of(batch[-1][0].key)
            same = itertools.takewhile(lambda pair: stem_of(pair[0].key) == last, batch[::-1])  # noqa: B023
            cut = len(batch) - len(list(same))
            held = batch[cut:]
            if cut:
                yield batch[:cut]
    if held:
        yield held
