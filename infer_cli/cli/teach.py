from functools import partial
from pathlib import Path

import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import option, typed_options
from infer_cli.cli.help import Command
from infer_cli.devices.context import Context
from infer_cli.runners.runner import RunOptions
from infer_cli.sources.selection import Selection
from infer_cli.spec.options import ModelOptions


@click.command(
    cls=Command,
    examples=[
        "teach examples/ -o mine.onnx",
        "teach photos/ --truth report-corrections.csv -m resnet18 -o mine.onnx",
    ],
)
@click.argument("examples", nargs=-1, required=True, metavar="EXAMPLES...")
@options.output_file("OUT.onnx")
@option("--truth", "Each example's class. By default its folder's name.", type=options.FILE)
@options.backbone
@options.as_json
@options.selection
@options.encoding
@options.recipe
@options.limits
@options.device
@options.batch_size
@typed_options
def teach(
    examples: tuple[str, ...],
    output: Path,
    truth: Path | None,
    selection: Selection,
    model: ModelOptions,
    run: RunOptions,
    context: Context,
    as_json: bool,
) -> None:
    """Make a classifier from examples of your own classes.

    EXAMPLES has a folder for each class, or is a data set with its own classes. An example that
    fails is reported and skipped, and the exit code is then 1.
    """
    from infer_cli.cli.progress import run_with_progress
    from infer_cli.teaching import summaries, teacher
    from infer_cli.teaching.features import backbone_for

    with backbone_for(model, run, context) as backbone:
        run_job = partial(run_with_progress, done="embedded")
        summary = teacher.teach(examples, output, truth, selection, backbone, run_job)
        console.warn_if_decrypted(backbone.spec.graph, output)
    console.show(summary, as_json, summaries.text)
    raise click.exceptions.Exit(1 if summary["failed"] else 0)
