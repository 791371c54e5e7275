"""`infer_cli.classify`."""

import os
from collections.abc import Iterable, Iterator, Sequence

from infer_cli.batch.classifier import Asked
from infer_cli.batch.engine import Local
from infer_cli.batch.finding import Finder
from infer_cli.batch.loop import begin
from infer_cli.batch.records import Result
from infer_cli.classifier.choices import Choices
from infer_cli.classifier.task import Task
from infer_cli.context import Context
from infer_cli.graph import Graph
from infer_cli.loading import load
from infer_cli.models.sources import DEFAULT

PathLike = str | os.PathLike[str]


def classify(
    paths: Iterable[PathLike] | PathLike,
    model: PathLike | Graph = DEFAULT,
    *,
    top_k: int = 1,
    min_score: float | None = None,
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
    sources = Finder([paths] if isinstance(paths, str | os.PathLike) else paths).start()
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
    asked = Asked(top_k, min_score, batch_size)
    loop, _, sources = begin(Local(task), context or Context(), asked, sources)
    return (result for batch in loop.run(sources) for _, result in batch)
