"""`infer_cli.classify`: a `Classifier` for one job."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import cast

from infer_cli.devices.context import Context
from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.jobs.classifier import Classifier, PathLike, options_from_keywords
from infer_cli.jobs.job import Job
from infer_cli.sources.finder import Finder
from infer_cli.sources.selection import Selection
from infer_cli.spec.results import Result


def classify(
    paths: Iterable[PathLike] | PathLike,
    model: PathLike | Graph | None = None,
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
    encoding: str | None = None,
    fast: bool = False,
    arch: str | None = None,
    classes: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    classes_file: PathLike | None = None,
    groups: PathLike | Mapping[str, Sequence[str | int]] | None = None,
    threshold: float | None = None,
    raw: bool = False,
) -> Iterator[Result]:
    """Classify files and folders, yielding one `Result` per image, in order, as they finish.

    An image that fails gives a result with an `error`. Anything that stops the whole run raises
    `infer_cli.Error`. The keywords mean what the command's options do.
    """
    classifier = Classifier.from_options(*options_from_keywords(locals()))
    return run_and_close(classifier, Finder(_as_names(paths), Selection(raw=raw)))


def run_and_close(classifier: Classifier, finder: Finder) -> Iterator[Result]:
    """Start one job, and close the classifier when its results end or are dropped."""

    def run() -> Iterator[Result | None]:
        job = Job(classifier, finder.start(), is_lazy=finder.is_lazy)
        with classifier, closing(job.run()) as results:
            yield None
            yield from (result for _, result in results)

    next(started := run())  # So this call raises what prevents the job, and clean-up always runs.
    return cast(Iterator[Result], started)


def _as_names(paths: Iterable[PathLike] | PathLike) -> Iterable[str]:
    """A sequence stays one, since keys start from its common folder."""
    if isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable):
        return [_as_name(paths)]
    return [*map(_as_name, paths)] if isinstance(paths, Sequence) else map(_as_name, paths)


def _as_name(path: object) -> str:
    if isinstance(path, str | os.PathLike) or (isinstance(path, bytes) and b"\0" not in path):
        return os.fsdecode(path)
    hint = "for images in memory, use infer_cli.Classifier"
    raise Error(f"classify takes paths, not {type(path).__name__}", hint=hint)
