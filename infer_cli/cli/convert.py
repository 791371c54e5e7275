from pathlib import Path

import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import typed_options
from infer_cli.cli.help import Command
from infer_cli.spec.options import ModelOptions


@click.command(
    cls=Command,
    examples=[
        "convert model.mindir -o model.onnx",
        "convert model.onnx --labels names.txt --recipe torchvision -o complete.onnx",
    ],
)
@click.argument("model", required=False)
@options.output_file("OUT.onnx")
@options.loading
@options.recipe
@options.classes
@typed_options
def convert(model: ModelOptions, output: Path) -> None:
    """Write plain ONNX, with the recipe and labels in its metadata.

    With --classes, MODEL may be left out.
    """
    if model.model is None and not model.has_words:
        raise click.UsageError("Missing argument 'MODEL'.")

    from infer_cli.jobs.destinations import check_destinations, check_ending, refuse_to_overwrite
    from infer_cli.spec.export import export, weights_path

    check_ending(output, ".onnx")
    check_destinations([output], inputs := [*model.graph.files, *model.files])
    refuse_to_overwrite(weights_path(output), inputs)
    export(model, output)
    console.warn_if_decrypted(model.graph, output)
