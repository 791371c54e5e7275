"""After a run has died, trying the files that it was working on in a process that can be spared."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from infer_cli.errors import ImageError
from infer_cli.jobs.resuming import CRASHED
from infer_cli.preprocess.execute import Execute
from infer_cli.preprocess.recipe import Recipe
from infer_cli.sources.finder import Source, Sources


def screened(
    sources: Sources, recipe: Recipe, count: int, cleared: Callable[[Source], bool]
) -> Sources:
    """Mark those of the first `count` uncleared sources that crash the decoder.

    This is done at once, so call it before any thread is started.
    """
    first: list[Source | None] = []
    suspects: list[Source] = []
    for source in sources:
        first.append(source)
        if source and not source.error and os.path.isfile(source.path) and not cleared(source):
            suspects.append(source)
        if source is None or len(suspects) >= count:
            break
    culprits = _culprits([source.path for source in suspects], recipe)
    error = ImageError("it crashed the decoder, and is left alone until it changes", CRASHED)

    def marked() -> Sources:
        yield from (s._replace(error=error) if s and s.path in culprits else s for s in first)
        yield from sources

    return marked()


def _culprits(paths: list[str], recipe: Recipe) -> set[str]:
    context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    culprits = set()
    while paths:
        done = context.RawValue("q", 0)
        child = context.Process(target=_decode_all, args=(paths, recipe, done), daemon=True)
        child.start()
        child.join()
        culprits.update(paths[done.value : done.value + 1])
        paths = paths[done.value + 1 :]
    return culprits


def _decode_all(paths: Sequence[str], recipe: Recipe, done: Any) -> None:
    chain = Execute([recipe.decode, *recipe.steps], shortcuts=True)
    with suppress(BaseException):  # A signal is for the parent to report.
        for path in paths:
            with suppress(Exception), open(path, "rb") as file:
                chain(file)
            done.value += 1
    done.value = len(paths)
