"""Shell completion, beyond what click works out for itself."""

import glob
import os
from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem


def _models() -> Iterable[str]:
    from infer_cli.models.cards import CARDS

    return CARDS


def _recipes() -> Iterable[str]:
    from infer_cli.preprocess.builtin import RECIPES

    return RECIPES


_NAMES: dict[str | None, Callable[[], Iterable[str]]] = {
    "model": _models,
    "recipe": _recipes,
    "groups": lambda: ["everyday"],
}


class _NameOrFile(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        names = [name for name in _NAMES.get(param.name, list)() if name.startswith(incomplete)]
        if not names:
            return [CompletionItem(incomplete, type="file")]
        # Bash drops all other offers if it is told to complete files, so those are listed here.
        paths = sorted(glob.glob(f"{glob.escape(incomplete)}*"))
        files = [path + os.sep if os.path.isdir(path) else path for path in paths]
        return [CompletionItem(offer) for offer in (*names, *files) if offer.isprintable()]


def offer_file_names(command: click.Command) -> None:
    """Let the shell complete free text as a file's name, or as a built-in model or recipe.

    Inputs and models are declared as text, since not all of them are files.
    """
    for parameter in command.params:
        if parameter.type is click.STRING:
            parameter.type = _NameOrFile()
