import os
import re
from pathlib import Path
from typing import Any

import click

from infer_cli.cli import options
from infer_cli.errors import Error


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
@click.option(
    "--min-score",
    type=float,
    callback=options.finite,
    metavar="X",
    help="Mark weaker answers as unsure.",
)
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
@click.option(
    "--sort-mode",
    type=click.Choice(["copy", "link", "symlink"]),
    help="How --sort-into does it. By default it copies; link makes hard links where it can.",
)
@click.option("--shard", callback=_shard, metavar="I/N", help="Do only part I of N, from 1.")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster; local starts one.")
@options.recipe
@options.limits
@options.classes
@options.device
@options.priority
@options.batch_size
def classify(paths: tuple[str, ...], **given: Any) -> None:
    """Classify image files and folders.

    Folders are searched recursively, and - reads one image from stdin.
    """
    listing, folder = given["files_from"], given["sort_into"]
    if not paths and not listing:
        raise click.UsageError("Missing argument 'PATH...'.")
    if given["null"] and not listing:
        raise click.UsageError("-0 describes the list of --files-from.")
    if given["sort_mode"] and not folder:
        raise click.UsageError("--sort-mode needs --sort-into.")
    if "-" in paths and (listing == "-" or folder or paths.count("-") > 1):
        raise Error("an image from stdin cannot be sorted, or share stdin with anything else")
    if not listing and not any(path == "-" or os.path.lexists(path) for path in paths):
        raise Error(f"no images found: there is no {paths[0]}")
    if folder and any(os.path.realpath(path) == os.path.realpath(folder) for path in paths):
        raise Error(f"cannot sort {folder} into itself", hint=f"try --sort-into {folder}/sorted")

    from infer_cli.cli.jobs import run_classify

    raise click.exceptions.Exit(run_classify(paths, given))
