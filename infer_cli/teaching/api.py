"""`infer_cli.teach` and `infer_cli.embed`. Their keywords mean what the commands' options do."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from infer_cli.devices.context import Context
from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.jobs.api import run_and_close
from infer_cli.jobs.classifier import Classifier, Input, PathLike, as_inputs, options_from_keywords
from infer_cli.jobs.job import Job
from infer_cli.sources.finder import Finder
from infer_cli.sources.selection import Selection
from infer_cli.spec.results import EmbeddingResult, Result
from infer_cli.teaching import teacher
from infer_cli.teaching.features import backbone_for


class BackboneKeywords(TypedDict, total=False):
    """Those of `Classifier`'s keywords that bear on an image's features."""

    context: Context | None
    batch_size: int | None
    recipe: PathLike | None
    exact: bool
    background: Sequence[int] | None
    max_pixels: int | None
    max_bytes: int | None
    output_name: str | None
    encoding: str | None
    arch: str | None


def teach(
    examples: PathLike,
    output: PathLike,
    model: PathLike | Graph | None = None,
    *,
    truth: PathLike | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    raw: bool = False,
    **keywords: Unpack[BackboneKeywords],
) -> dict[str, Any]:
    """Write a classifier for the classes of some examples, and return what `teach --json` shows."""
    for name, path in {"examples": examples, "output": output, "truth": truth or ""}.items():
        if not isinstance(path, str | os.PathLike):
            raise Error(f"{name} is a path, not {type(path).__name__}")
    root, truth_file = os.fspath(examples), Path(truth) if truth else None
    selection = Selection(_as_list(include), _as_list(exclude), raw=raw)
    with _backbone(model, keywords) as backbone:
        return teacher.teach([root], Path(output), truth_file, selection, backbone, Job.run)


def embed(
    inputs: "Iterable[Input] | Input",
    model: PathLike | Graph | None = None,
    *,
    raw: bool = False,
    **keywords: Unpack[BackboneKeywords],
) -> Iterator[EmbeddingResult]:
    """Yield each image's feature vector, in order. The inputs are those of `Classifier.stream`."""
    results = run_and_close(
        _backbone(model, keywords), Finder(as_inputs(inputs), Selection(raw=raw))
    )
    return (_as_embedding(result) for result in results)


def _backbone(model: PathLike | Graph | None, keywords: BackboneKeywords) -> Classifier:
    if unknown := keywords.keys() - BackboneKeywords.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    defaults = Classifier.__init__.__kwdefaults__ or {}
    options, run, context, _ = options_from_keywords({**defaults, **keywords, "model": model})
    return backbone_for(options, run, context)


def _as_list(globs: Sequence[str]) -> Sequence[str]:
    return [globs] if isinstance(globs, str) else globs


def _as_embedding(result: Result) -> EmbeddingResult:
    if isinstance(result, EmbeddingResult):
        return result
    return EmbeddingResult(result.path, error=result.error, error_kind=result.error_kind)
