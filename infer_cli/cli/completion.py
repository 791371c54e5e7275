"""Shell completion, beyond what click works out for itself."""

import click
from click.shell_completion import CompletionItem


class _TextOrFileName(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")]


def offer_file_names(command: click.Command) -> None:
    """Let the shell complete free text as a file's name, as it would without our completion.

    Inputs and models are declared as text, since not all of them are files.
    """
    for parameter in command.params:
        if parameter.type is click.STRING:
            parameter.type = _TextOrFileName()
