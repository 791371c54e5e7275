"""`infer_cli.classify`."""

import os
from collections.abc import Iterable, Iterator, Sequence

from infer_cli.devices.context import Context, or_default
from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.models.loading import load
from infer_cli.models.locating import DEFAULT
from infer_cli.preprocess.checks import number, whole
from infer_cli.runners.local import Local
from infer_cli.runners.loop import begin
from infer_cli.runners.runner import Asked
from infer_cli.sources.finder import Finder
from infer_cli.spec.options import Choices
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec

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
    context = or_default(context)
    asked = Asked(
        whole("top_k", top_k, 1, 2**63),
        None if min_score is None else number("min_score", min_score),
        None if batch_size is None else whole("batch_size", batch_size, 1, 2**63),
    )
    if not isinstance(recipe, str | os.PathLike | None):
        raise Error(f"recipe is a built-in name or a TOML file, not {type(recipe).__name__}")
    sources = Finder(_checked(paths)).start()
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
    spec = Spec(model if isinstance(model, Graph) else load(model), choices)
    loop, _, sources = begin(Local(spec), context, asked, sources)
    return (result for batch in loop.run(sources) for _, result in batch)


def _checked(paths: Iterable[PathLike] | PathLike) -> Iterable[PathLike]:
    """A sequence stays one, since relative paths start from its common folder."""
    if isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable):
        return [_path(paths)]
    return [*map(_path, paths)] if isinstance(paths, Sequence) else map(_path, paths)


def _path(path: object) -> PathLike:
    if isinstance(path, str | os.PathLike) or (isinstance(path, bytes) and b"\0" not in path):
        return os.fsdecode(path)
    raise Error(
        f"classify takes paths, not {type(path).__name__}",
        hint="for images in memory, use infer_cli.preprocess and Model.predict",
    )
