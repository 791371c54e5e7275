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
    from infer_cli import files
    from infer_cli.classifier.export import export, weights_path

    graph = options.graph_from(given)
    for path in (output, weights_path(output)):
        files.refuse_to_overwrite(path, options.files_read(given, graph))
    export(graph, options.choices_from(given), output)
    if graph._origin.secret:
        console.say("warning", f"{output} holds the decrypted model, which anyone can now read")
