"""Finding the file that crashed a run, by decoding the suspects in a process that can be spared."""

import itertools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from infer_cli.errors import ImageError
from infer_cli.sources.source import FailedSource, Source, Sources
from infer_cli.spec.preprocessor import Preprocessor


def screened(
    sources: Sources,
    preprocessor: Preprocessor,
    count: int,
    is_safe: Callable[[Source], bool] = lambda source: False,
) -> Sources:
    """Try the first `count` sources that are not known to be safe, and fail those that crash.

    The trial forks at once, so call this before any thread is started.
    """
    rest, seen, suspects = iter(sources), [], []
    for source in rest:
        seen.append(source)
        if source and source.can_reopen() and not is_safe(source):
            suspects.append(source)
        if source is None or len(suspects) >= count:
            break
    culprits = _culprits(suspects, preprocessor)
    error = ImageError("it crashed the decoder, and is left alone until it changes", "crashed")
    marked = [FailedSource(s, error) if s and s.name in culprits else s for s in seen]
    return itertools.chain(marked, rest)


def _culprits(suspects: list[Source], preprocessor: Preprocessor) -> set[str]:
    context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    culprits: set[str] = set()
    while suspects:
        survived = context.RawValue("q", 0)
        arguments = suspects, preprocessor, survived
        child = context.Process(target=_decode_all, args=arguments, daemon=True)
        child.start()
        child.join()
        culprits.update(source.name for source in suspects[survived.value : survived.value + 1])
        suspects = suspects[survived.value + 1 :]
    return culprits


def _decode_all(sources: Sequence[Source], preprocessor: Preprocessor, survived: Any) -> None:
    with suppress(BaseException):  # A signal is for the parent to report.
        for source in sources:
            with suppress(Exception):
                source.to_sample(preprocessor)
            survived.value += 1
    survived.value = len(sources)
