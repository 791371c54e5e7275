"""What `-m` means: a file, a folder, a card or a hub repository."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from infer_cli.errors import ModelError
from infer_cli.formats.folders import LocalFolder, ModelPlace
from infer_cli.formats.table import SUFFIXES
from infer_cli.models.cards import CARDS
from infer_cli.models.folder_contents import model_in, named_model
from infer_cli.models.revisions import HUB_NAME, open_on_hub
from infer_cli.models.snapshots import HubFolder, Snapshot

T = TypeVar("T")


def open_model(name: str, read: Callable[[ModelPlace], T]) -> T:
    """Find the model that a name stands for, and return what `read` makes of its files.

    If the hub fails under `read`, it may be called again with a commit that is in the cache.
    """
    return open_on_hub(name, read) if name.startswith("hf:") else read(_locate(name))


def _locate(name: str) -> ModelPlace:
    path = Path(name)
    if os.path.isfile(path):
        return named_model(LocalFolder(path.parent), path.name)
    # A bare card name wins over a folder of that name, which can be written ./name.
    if card := CARDS.get(name):
        return model_in(name, HubFolder(Snapshot(card.repo, card.revision, card.files)))
    if name and os.path.isdir(path):
        return model_in(name, LocalFolder(path))
    if name and os.path.exists(path):
        raise ModelError(f"{name} is not a regular file", hint="save the model to a file first")
    if "://" in name:  # It is not quoted, since it may hold a password.
        hint = "download it first, or for the hub write hf:ORG/REPO"
        raise ModelError("a model is a file, a folder or a name, and not a URL", hint=hint)
    from difflib import get_close_matches

    if nearest := get_close_matches(name, CARDS, n=1) if not path.suffix else None:
        hint = f"did you mean {nearest[0]!r}?"
    elif HUB_NAME.fullmatch(f"hf:{name}") and path.suffix not in SUFFIXES:
        hint = f"for a hub repository, write hf:{name}"
    else:
        hint = f"give a file, a folder, hf:ORG/REPO, or one of {', '.join(CARDS)}"
    raise ModelError(f"there is no model named {name!r}: no such file, folder or card", hint=hint)
