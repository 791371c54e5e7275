"""`infer_cli.classify`."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

from infer_cli.batch.finding import Finder, Source
from infer_cli.batch.loop import Loop
from infer_cli.batch.records import Result
from infer_cli.classifier.task import Choices, Task
from infer_cli.context import Context
from infer_cli.errors import Error
from infer_cli.graph import Graph
from infer_cli.loading import load
from infer_cli.models.sources import DEFAULT
from infer_cli.text import plural

PathLike = str | os.PathLike[str]


def classify(
    paths: Iterable[PathLike] | PathLike,
    model: PathLike | Graph = DEFAULT,
    *,
    top_k: int = 1,
    context: Context | None = None,
    batch_size: int | None = None,
    recipe: PathLike | None = None,
    exact: bool = False,
    background: Sequence[int] | None = None,
    max_pixels: int | None = None,
    max_bytes: int | None = None,
    labels: PathLike | Sequence[str] | None = None,
    label_offset: int | None = None,
    scores: str = "auto",
    output_name: str | None = None,
) -> Iterator[Result]:
    """Classify files and folders, yielding one `Result` per image, in order, as they finish.

    An image that fails gives a result with an `error`. Anything that stops the whole run raises
    `infer_cli.Error`. The keywords mean what the command's options do.
    """
    sources = at_least_one(Finder([paths] if isinstance(paths, str | os.PathLike) else paths))
    choices = Choices(
        recipe=recipe,
        exact=exact,
        background=background,
        max_pixels=max_pixels,
        max_bytes=max_bytes,
        labels=labels,
        label_offset=label_offset,
        scores=scores,
        output_name=output_name,
    )
    task = Task(model if isinstance(model, Graph) else load(model), choices)
    return iter(Loop(task, context or Context(), sources, top_k, batch_size))


def at_least_one(finder: Finder) -> Iterator[Source]:
    """Check that there is something to do, before a model is downloaded for it."""
    sources = iter(finder)
    if (first := next(sources, None)) is None:
        passed = (
            f" ({plural(finder.passed_over, 'file')} passed over)" if finder.passed_over else ""
        )
        raise Error(
            f"no images found{passed}",
            hint="folders are searched by extension; a file that you name is always tried",
        )
    return itertools.chain([first], sources)
