"""`infer_cli.teach` and `infer_cli.embed`. Their keywords mean what the commands' options do."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from infer_cli.devices.context import Context
from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.jobs.classifier import Classifier, Input, PathLike, options_from_keywords
from infer_cli.jobs.job import Job
from infer_cli.sources.selection import Selection
from infer_cli.spec.results import EmbeddingResult, Result
from infer_cli.teaching import lesson
from infer_cli.teaching.features import backbone_for


def teach(
    examples: PathLike,
    output: PathLike,
    model: PathLike | Graph | None = None,
    *,
    truth: PathLike | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    context: Context | None = None,
    batch_size: int | None = None,
    recipe: PathLike | None = None,
    exact: bool = False,
    background: Sequence[int] | None = None,
    max_pixels: int | None = None,
    max_bytes: int | None = None,
    output_name: str | None = None,
    encoding: str | None = None,
    arch: str | None = None,
) -> dict[str, Any]:
    """Write a classifier for the classes of some examples, and return what `teach --json` shows."""
    backbone = _backbone(locals())
    for name, path in {"examples": examples, "output": output, "truth": truth or ""}.items():
        if not isinstance(path, str | os.PathLike):
            raise Error(f"{name} is a path, not {type(path).__name__}")
    with backbone:
        globs = ([given] if isinstance(given, str) else given for given in (include, exclude))
        selection, truth_file = Selection(next(globs), next(globs)), Path(truth) if truth else None
        root = os.fspath(examples)
        return lesson.teach(root, Path(output), truth_file, selection, backbone, Job.run)


def embed(
    inputs: "Iterable[Input] | Input",
    model: PathLike | Graph | None = None,
    *,
    context: Context | None = None,
    batch_size: int | None = None,
    recipe: PathLike | None = None,
    exact: bool = False,
    background: Sequence[int] | None = None,
    max_pixels: int | None = None,
    max_bytes: int | None = None,
    output_name: str | None = None,
    arch: str | None = None,
) -> Iterator[EmbeddingResult]:
    """Yield each image's feature vector, in order. The inputs are those of `Classifier.stream`."""
    backbone = _backbone(locals())

    def run() -> Iterator[EmbeddingResult | None]:
        with backbone:
            results = backbone.stream(inputs)
            yield None
            yield from map(_as_embedding, results)

    next(started := run())  # So this call raises what prevents the job, and clean-up always runs.
    return cast(Iterator[EmbeddingResult], started)


def _backbone(keywords: Mapping[str, Any]) -> Classifier:
    unused = {"top_k": 1, "min_score": None, "fast": False}
    model, run, context, _ = options_from_keywords({**keywords, **unused})
    return backbone_for(model, run, context)


def _as_embedding(result: Result) -> EmbeddingResult:
    if isinstance(result, EmbeddingResult):
        return result
    return EmbeddingResult(result.path, error=result.error, error_kind=result.error_kind)
