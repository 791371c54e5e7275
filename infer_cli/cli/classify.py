import gc
import re
import shlex
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import click

from infer_cli.cli import options
from infer_cli.cli.arguments import flag, number, option, typed_options
from infer_cli.cli.help import Command
from infer_cli.devices.context import Context
from infer_cli.errors import Error
from infer_cli.jobs.options import JobOptions
from infer_cli.runners.runner import RunOptions
from infer_cli.sources.selection import Selection
from infer_cli.spec.options import ModelOptions


def _finish(results: Iterator[object]) -> None:
    """Spare the garbage collector what the start has made. With PyTorch, it would cost a fifth."""
    next(results, None)
    gc.freeze()
    try:
        for _ in results:
            pass
    finally:
        gc.unfreeze()


def _shard(ctx: click.Context, param: click.Parameter, value: str | None) -> Any:
    if value is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", value)) or not 0 < int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{value!r} is not I/N with I from 1 to N")
    return int(match[1]), int(match[2])


@click.command(
    cls=Command,
    examples=[
        "classify photo.jpg",
        "classify photos/ more.zip s3://bucket/2024/ -k 5 -o results.jsonl --resume",
        'classify photos/ --classes "dog,receipt,sunset" --sort-into sorted/',
        "classify photos/ -m model.onnx --min-score 0.5 --xmp --report report.html",
        "classify inbox/ -o seen.jsonl --inbox --sort-into sorted/ --sort-mode move",
    ],
)
@click.argument("paths", nargs=-1, metavar="PATH...")
@options.model
@options.records(options.FILE_OR_STDOUT)
@flag("--resume", "Continue -o: do only new, changed and failed files.")
@flag(
    "--inbox", "Resume as a nightly job needs: no images is success, and old failures keep quiet."
)
@number("--min-score X", "Mark weaker answers as unsure.")
@flag("--fail-fast", "Stop at the first input that fails.")
@option(
    "--files-from FILE", "Also take the paths listed here; - is stdin.", type=options.NAME_OR_STDIN
)
@flag("-0 --null", "The list is separated by NUL, not by newlines.")
@options.selection
@flag("--no-recursive", "Stay out of subfolders.")
@option(
    "--sort-into DIR",
    "Also put each image at DIR/label/relative/path.",
    type=options.FOLDER,
)
@option(
    "--sort-mode",
    "How --sort-into does it. By default it copies; link makes hard links where it can, "
    "and move takes sidecars along.",
    type=click.Choice(["copy", "link", "symlink", "move"]),
)
@flag("--xmp", "Write each answer as a keyword in IMAGE.xmp, for photo managers.")
@option("--shard I/N", "Do only part I of N, from 1.", callback=_shard)
@option("--ray ADDRESS", "Run on this Ray cluster; local starts one.")
@options.recipe
@options.limits
@options.classes
@options.device
@flag("--fast", "Quantise to int8 for this job, and run the close calls again.")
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
    fast: bool,
    ray: str | None,
) -> None:
    """Classify image files and folders.

    A PATH may also be a zip or tar archive, a Parquet table, a URL or an s3:// prefix. Folders
    are searched recursively, and - reads one image from stdin.
    """
    from infer_cli.cli.progress import run_with_progress
    from infer_cli.jobs.classifier import Classifier
    from infer_cli.jobs.job import Job
    from infer_cli.sources.file import STDIN
    from infer_cli.sources.finder import Finder
    from infer_cli.sources.lists import PathList

    if not paths and not files_from:
        raise click.UsageError("Missing argument 'PATH...'.")
    if null and not files_from:
        raise click.UsageError("-0 describes the list of --files-from.")
    if job.sort_mode and not job.sort_into:
        raise click.UsageError("--sort-mode needs --sort-into.")
    if STDIN in paths and (files_from == STDIN or job.sort_into or paths.count(STDIN) > 1):
        raise Error("an image from stdin cannot be sorted, or share stdin with anything else")
    path_list = PathList(files_from, null, model.encoding) if files_from else None
    finder = Finder(paths, selection, path_list)
    finder.require_an_input()
    if job.needs_own_files:
        from infer_cli.jobs.filing.filing import require_own_file

        for name in finder.known_names():
            require_own_file(job, name)
    if any(map(selection.is_sorting_folder, paths)):
        hint = f"try --sort-into {shlex.quote(f'{job.sort_into}/sorted')}"
        raise Error(f"cannot sort {job.sort_into} into itself", hint=hint)

    job = job._replace(resume=job.resume or job.inbox)
    may_be_empty = job.inbox or (job.resume and job.sort_mode == "move")
    job = job if job.output or job.format else job._replace(format="text")
    classifier = Classifier.from_options(
        model, run, context, fast, delegate=True, ray=ray, runners_up=bool(job.report)
    )
    work = Job(classifier, finder.start(may_be_empty), job, finder)
    with classifier, closing(run_with_progress(work)) as results:
        _finish(results)
    raise click.exceptions.Exit(1 if work.has_failures else 0)
