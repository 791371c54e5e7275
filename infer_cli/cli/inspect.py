from typing import Any

import click

from infer_cli.cli import console, options


@click.command()
@click.argument("model", default="resnet50", envvar="INFER_CLI_MODEL")
@options.as_json
@options.key_file
@options.recipe
@options.classes
def inspect(as_json: bool, **given: Any) -> None:
    """Show a model's inputs, outputs, operators, labels and recipe."""
    from infer_cli.jobs.writers import to_json
    from infer_cli.spec.description import describe, to_text

    description = describe(options.graph_from(given), options.choices_from(given))
    console.out(to_json(description, indent=2) + "\n" if as_json else to_text(description))
