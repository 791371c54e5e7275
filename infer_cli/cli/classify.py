import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from infer_cli.cli import options
from infer_cli.cli.arguments import typed_options
from infer_cli.cli.progress import run_with_progress
from infer_cli.devices.context import Context
from infer_cli.errors import Error
from infer_cli.jobs.classifier import Classifier
from infer_cli.jobs.job import Job
from infer_cli.jobs.options import JobOptions
from infer_cli.runners.runner import RunOptions
from infer_cli.sources.file import STDIN
from infer_cli.sources.finder import Finder
from infer_cli.sources.lists import PathList
from infer_cli.sources.selection import Selection
from infer_cli.spec.options import ModelOptions


def _shard(context: click.Context, option: click.Parameter, value: str | None) -> Any:
    if value is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", value)) or not 0 < int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{value!r} is not I/N with I from 1 to N")
    return int(match[1]), int(match[2])


@click.command()
@click.argument("paths", nargs=-1, metavar="PATH...")
@options.model
@options.records(options.FILE_OR_STDOUT)
@click.option("--resume", is_flag=True, help="Continue -o: do only new, changed and failed files.")
@options.number("--min-score", "X", "Mark weaker answers as unsure.")
@click.option("--fail-fast", is_flag=True, help="Stop at the first input that fails.")
@click.option("--files-from", metavar="FILE", help="Also take the paths listed here; - is stdin.")
@click.option("-0", "--null", is_flag=True, help="The list is separated by NUL, not by newlines.")
@options.globs
@click.option("--no-recursive", is_flag=True, help="Stay out of subfolders.")
@click.option(
    "--sort-into",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also put each image at DIR/label/relative/path.",
)
@options.choice(
    "--sort-mode",
    ["copy", "link", "symlink"],
    "How --sort-into does it. By default it copies; link makes hard links where it can.",
)
@click.option("--shard", callback=_shard, metavar="I/N", help="Do only part I of N, from 1.")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster; local starts one.")
@options.recipe
@options.limits
@options.classes
@options.device
@options.priority
@options.batch_size
@typed_options
def classify(
    paths: tuple[str, ...],
    files_from: str | None,
    null: bool,
    selection: Selection,
    model: ModelOptions,
    run: RunOptions,
    context: Context,
    job: JobOptions,
    ray: str | None,
) -> None:
    """Classify image files and folders.

    Folders are searched recursively, and - reads one image from stdin.
    """
    if not paths and not files_from:
        raise click.UsageError("Missing argument 'PATH...'.")
    if null and not files_from:
        raise click.UsageError("-0 describes the list of --files-from.")
    if job.sort_mode and not job.sort_into:
        raise click.UsageError("--sort-mode needs --sort-into.")
    if STDIN in paths and (files_from == STDIN or job.sort_into or paths.count(STDIN) > 1):
        raise Error("an image from stdin cannot be sorted, or share stdin with anything else")
    finder = Finder(paths, selection, PathList(files_from, null) if files_from else None)
    finder.require_an_input()
    if any(map(selection.is_sorting_folder, paths)):
        hint = f"try --sort-into {job.sort_into}/sorted"
        raise Error(f"cannot sort {job.sort_into} into itself", hint=hint)

    job = job if job.output or job.format else replace(job, format="text")
    with Classifier.from_options(model, run, context, delegate=True, ray=ray) as classifier:
        results = run_with_progress(Job(classifier, finder.start(), job, finder))
        failures = sum(result.error is not None for _, result in results)
    raise click.exceptions.Exit(1 if failures else 0)
