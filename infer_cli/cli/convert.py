from pathlib import Path
from typing import Any

import click

from infer_cli.cli import console, options


@click.command()
@click.argument("model")
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    required=True,
    metavar="OUT.onnx",
    help="The file to write.",
)
@options.key_file
@options.recipe
@options.classes
def convert(output: Path, **given: Any) -> None:
    """Write plain ONNX, with the recipe and labels in its metadata."""
    from infer_cli.jobs.destinations import check_destinations, check_ending
    from infer_cli.spec.export import export, weights_path
    from infer_cli.support.files import refuse_to_overwrite

    check_ending(output, ".onnx")
    graph = options.graph_from(given)
    check_destinations([output], read := options.files_read(given, graph))
    refuse_to_overwrite(weights_path(output), read)
    export(graph, options.choices_from(given), output)
    if graph.secret:
        console.say("warning", f"{output} holds the decrypted model, which anyone can now read")
