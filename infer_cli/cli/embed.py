import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from infer_cli.cli import options
from infer_cli.cli.arguments import option, typed_options
from infer_cli.cli.help import Command
from infer_cli.devices.context import Context
from infer_cli.runners.runner import RunOptions
from infer_cli.sources.selection import Selection
from infer_cli.spec.options import ModelOptions

if TYPE_CHECKING:
    from infer_cli.support.arrays import Array


@click.command(
    cls=Command,
    examples=[
        "embed photos/ -o vectors.npz",
        "embed photos.tar -m dinov2-small -o vectors.parquet",
    ],
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@option(
    "-o --output OUT",
    "A .jsonl, .npz or .parquet file, or - for JSONL on stdout.",
    type=options.FILE_OR_STDOUT,
    required=True,
)
@options.backbone
@options.selection
@options.recipe
@options.limits
@options.device
@options.batch_size
@typed_options
def embed(
    paths: tuple[str, ...],
    output: Path | None,
    selection: Selection,
    model: ModelOptions,
    run: RunOptions,
    context: Context,
) -> None:
    """Write each image's feature vector.

    An image that fails is reported and left out, and the exit code is then 1.
    """
    from infer_cli.cli.progress import run_with_progress
    from infer_cli.jobs.destinations import check_destinations
    from infer_cli.jobs.job import Job
    from infer_cli.sources.finder import Finder
    from infer_cli.spec.results import EmbeddingResult
    from infer_cli.support import files
    from infer_cli.teaching.features import backbone_for
    from infer_cli.teaching.vector_files import writer_for

    write, finder = writer_for(output), Finder(paths, selection)
    finder.require_an_input()
    sources, output = finder.start(), output or Path("/dev/stdout")
    with backbone_for(model, run, context) as backbone:
        check_destinations([output], [*paths, *model.files, *backbone.spec.files])
        job = Job(backbone, sources, finder=finder)

        def rows() -> Iterator[tuple[str, "Array"]]:
            with closing(run_with_progress(job, "embedded")) as results:
                for _, result in results:
                    if isinstance(result, EmbeddingResult) and result.embedding is not None:
                        yield result.path, result.embedding

        if first := next(vectors := rows(), None):  # If all fail, an earlier file stays.
            with files.replacing(output) as file:
                write(itertools.chain([first], vectors), file)
    raise click.exceptions.Exit(1 if job.counts["failed"] else 0)
