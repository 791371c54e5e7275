import os
from pathlib import Path
from typing import Any

import click

from infer_cli.cli import console, options
from infer_cli.errors import Error

_BY_ENDING = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".txt": "text", ".tsv": "text"}


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@options.model
@click.option("-k", "--top-k", type=options.COUNT, default=1, metavar="N", help="How many classes.")
@click.option(
    "--format",
    type=click.Choice(["text", "jsonl", "csv", "mindspore"]),
    help="How records are written. By default the ending of -o decides, or else text.",
)
@click.option("-o", "--output", type=options.FILE, help="Write the records to this file.")
@options.recipe
@options.limits
@options.classes
@options.device
@click.option("--batch-size", type=options.COUNT, metavar="N", help="Images in each call.")
def classify(paths: tuple[str, ...], output: Path | None, **given: Any) -> None:
    """Classify image files and folders.

    Folders are searched recursively, and - reads one image from stdin.
    """
    from infer_cli import files
    from infer_cli.batch import writers
    from infer_cli.batch.api import at_least_one
    from infer_cli.batch.finding import STDIN, Finder
    from infer_cli.batch.loop import Loop
    from infer_cli.classifier.task import Task
    from infer_cli.text import plural

    name = given["format"] or (_BY_ENDING.get(output.suffix.lower()) if output else "text")
    if name is None:
        raise Error(
            f"cannot tell the format from the name {output}",
            hint=f"end it in {', '.join(_BY_ENDING)}, or give --format",
        )
    if not any(path == STDIN or os.path.lexists(path) for path in paths):
        raise Error(f"no images found: there is no {paths[0]}")
    finder, context = Finder(paths), options.context_from(given)
    sources = at_least_one(finder)
    task = Task(options.graph_from(given), options.choices_from(given))
    loop = Loop(task, context, sources, given["top_k"], given["batch_size"])

    descriptor = console.STDOUT
    if output:
        files.refuse_to_overwrite(output, [*paths, *options.files_read(given, task.graph)])
        try:
            descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        except OSError as error:
            raise files.cannot_write(output, error) from error
    form = writers.choose_format(name, loop.top_k)
    if name == "text" and os.isatty(descriptor):
        shown = (source.path for source in loop.first)
        form = writers.aligned(shown, task.labels.names, task.output.classes or 1)

    failed = False
    files.write_whole(descriptor, form.header.encode(), output or "to stdout")
    for result in loop:
        if result.error:
            console.say("error", f"{result.path}: {result.error}")
            failed = True
        files.write_whole(descriptor, form.record(result).encode(), output or "to stdout")
    if finder.passed_over:
        console.say("note", f"passed over {plural(finder.passed_over, 'file')}: hidden or no image")
    raise click.exceptions.Exit(int(failed))
