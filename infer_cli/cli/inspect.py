import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import typed_options
from infer_cli.cli.help import Command
from infer_cli.spec.options import ModelOptions


@click.command(cls=Command, examples=["inspect model.onnx", "inspect resnet18 --json"])
@click.argument("model", required=False, envvar="INFER_CLI_MODEL")
@options.as_json
@options.loading
@options.recipe
@options.classes
@typed_options
def inspect(model: ModelOptions, as_json: bool) -> None:
    """Show a model's inputs, outputs, operators, labels and recipe."""
    from infer_cli.spec.description import describe, to_text

    console.show(describe(model), as_json, to_text)
