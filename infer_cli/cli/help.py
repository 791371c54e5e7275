"""Commands whose help has its options in groups, and examples at the end."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import click

# Each group's options. Those that are in none are a command's own, and come first.
_GROUPS = {
    "Inputs": "--files-from --null --include --exclude --no-recursive --raw --list-skipped "
    "--max-pixels --max-bytes",
    "Model": "--model --arch --key-file --output-name",
    "Classes and scores": "--top-k --min-score --threshold --classes --classes-file --groups "
    "--labels --label-offset --encoding --scores",
    "Gates": "--min-top1 --min-top5 --min-recall --baseline --max-changed --max-drop",
    "Results": "--output --format --json --junit --summary --report --overwrite",
    "Sorting and tagging": "--sort-into --sort-mode --xmp",
    "Long jobs": "--resume --inbox --fail-fast --shard --ray",
    "Preprocessing": "--recipe --exact --background",
    "Device and speed": "--device --device-option --performance-mode --precision --fast "
    "--threads --batch-size --priority",
}
_MOST_IN_ONE_LIST = 10


class Command(click.Command):
    """`examples` are command lines, without the program's name."""

    def __init__(self, *arguments: Any, examples: Sequence[str], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.examples = examples

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [p for p in self.get_params(ctx) if isinstance(p, click.Option)]
        rows = defaultdict(list)
        for option in options:
            is_long = len(options) > _MOST_IN_ONE_LIST
            groups = (
                title for title, names in _GROUPS.items() if {*option.opts} & {*names.split()}
            )
            if record := option.get_help_record(ctx):
                rows[next(groups, "Options") if is_long else "Options"].append(record)
        for title in ("Options", *_GROUPS):
            if title in rows:
                with formatter.section(title):
                    formatter.write_dl(rows[title])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  infer-cli {example}\n")


class Group(Command, click.Group):
    command_class = Command

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_options(ctx, formatter)
        self.format_commands(ctx, formatter)
