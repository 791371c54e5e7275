"""Write the pages that come from the code: `make docs`. A test checks that they are current."""

from pathlib import Path

import click

from infer_cli.cli.main import cli, load_command
from infer_cli.formats.mindir.convert import OPERATOR_MODULES, STRUCTURAL
from infer_cli.formats.mindir.reader import CALL
from infer_cli.formats.mindir.table import CONVERTERS


def commands() -> str:
    """Return the page with the `--help` of every command and subcommand."""
    parts = ["# Commands\n\nThis page is generated from `--help`.\n"]
    top = click.Context(cli, info_name="infer-cli", **cli.context_settings)
    by_name = {name: load_command(name) for name in cli.commands}
    for name, group in list(by_name.items()):
        by_name |= {f"{name} {sub}": c for sub, c in getattr(group, "commands", {}).items()}
    for name, command in sorted(by_name.items()):
        context = click.Context(command, top, name, terminal_width=100)
        parts.append(f"## {name}\n\n```text\n{command.get_help(context)}\n```\n")
    return "\n".join(parts)


def mindir_operators() -> str:
    """Return the page that lists the MindIR operators, by the module that converts them."""
    headings = {module.__name__: str(module.__doc__) for module in OPERATOR_MODULES}
    groups = {heading: [] for heading in [*headings.values(), "In place"]}
    for name, converter in CONVERTERS.items():
        heading = headings[converter.function.__module__]
        groups["In place" if name.startswith("Inplace") else heading].append(name)
    groups["Structure"] = STRUCTURAL - {CALL}
    return (
        "# MindIR operators\n\nThis page is generated from the table of converters. "
        "[MindIR](mindir.md) gives the limits.\n\n| Kind | Operators |\n|---|---|\n"
    ) + "".join(f"| {kind} | {', '.join(sorted(names))} |\n" for kind, names in groups.items())


PAGES = {"commands.md": commands, "mindir-operators.md": mindir_operators}

if __name__ == "__main__":
    for name, make in PAGES.items():
        Path(__file__).with_name(name).write_text(make())
