"""Which commit a hub name stands for: the one remembered, the hub's, or one in a cache."""

import posixpath
import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from infer_cli.errors import ModelError
from infer_cli.formats.folders import MODEL_CONFIG, ModelPlace
from infer_cli.models.folder_contents import MODEL_SUFFIXES, likely_sidecars, model_in, named_model
from infer_cli.models.snapshots import HubFolder, Snapshot
from infer_cli.support import cache
from infer_cli.support.notes import note

T = TypeVar("T")

HUB_NAME = re.compile(r"hf:([\w.-]+/[\w.-]+)(?:/([^@]+))?(?:@(.+))?")


class _HubName(NamedTuple):
    text: str
    repo: str
    path: str | None  # Of a file or a folder in the repository.
    revision: str | None

    @property
    def may_move(self) -> bool:
        """Whether it names a branch or a tag. Any other name keeps its first commit."""
        return self.revision is not None and not re.fullmatch("[0-9a-f]{40}", self.revision)

    def remember(self, snapshot: Snapshot) -> None:
        fields = ("commit", "listing", "copies", "first_fetched")
        record = {field: getattr(snapshot, field) for field in fields}
        if record != cache.recall(key := cache.digest("hub snapshot", self.text)):
            cache.remember(key, record)

    def recall(self) -> Snapshot | None:
        """Return the snapshot that the name stood for last time. Its listing is complete."""
        if not (record := cache.recall(cache.digest("hub snapshot", self.text))):
            return None
        return Snapshot(self.repo, **record, revision=self.revision, on_new_copy=self.remember)

    def recall_from_earlier_release(self) -> Snapshot | None:
        """Return the snapshot that an earlier release used. Its listing may be incomplete."""
        if not (record := cache.recall(cache.digest("hub", self.text))):
            return None
        copies = [record["folder"]] if "folder" in record else []
        commit, listing, names = record["commit"], record["listing"], record["names"]
        return Snapshot(self.repo, commit, listing, self.revision, copies, names)


def open_on_hub(text: str, read: Callable[[ModelPlace], T]) -> T:
    """Return what `read` makes of the model `hf:ORG/REPO[/PATH][@REVISION]`."""
    if not (match := HUB_NAME.fullmatch(text.rstrip("/"))):
        raise ModelError(f"{text} is not a hub name", hint="write hf:ORG/REPO[/FILE][@REVISION]")
    name = _HubName(text, *match.groups())
    last = name.recall()
    if last and not name.may_move:
        return read(_model_at(name, last))
    earlier = None if last else name.recall_from_earlier_release()
    if earlier and not name.may_move and _lacks_nothing(earlier):
        return _read_and_remember(name, earlier, read)
    return _open_listed(name, read, last or earlier, is_earlier=earlier is not None)


def _open_listed(
    name: _HubName, read: Callable[[ModelPlace], T], last: Snapshot | None, is_earlier: bool
) -> T:
    """Ask the hub for the files. If it fails, use the `last` snapshot, or another tool's."""
    from infer_cli.models import hub

    listed = None
    try:
        revision = last.commit if last and not name.may_move else name.revision
        listed = Snapshot(name.repo, *hub.list_files(name.repo, revision), name.revision)
        if last and last.commit == listed.commit:
            listed.copies, listed.first_fetched = last.copies, last.first_fetched
        return _read_and_remember(name, listed, read)
    except hub.HubError as error:
        if last and not (name.may_move and error.is_refusal):
            snapshot, origin = last, "which was used last time"
            origin += _keep_to_what_was_fetched(last) if is_earlier else ""
        elif not last and not listed and (cached := hub.cached_files(name.repo, name.revision)):
            snapshot = Snapshot(name.repo, *cached, name.revision)
            origin = "which is in the hub's cache, but may be out of date or lack files"
            if not _has_model(name, snapshot):
                raise
        else:
            raise
        snapshot.hub_failure = error
        result = read(_model_at(name, snapshot))
        note(f"{error}; using commit {snapshot.commit[:12]}, {origin}")
        return result


def _model_at(name: _HubName, snapshot: Snapshot) -> ModelPlace:
    top, path = HubFolder(snapshot), posixpath.normpath(name.path or ".")
    if path in snapshot.listing:
        return named_model(top.child(posixpath.dirname(path)), posixpath.basename(path))
    if path == "." or any(file.startswith(f"{path}/") for file in snapshot.listing):
        return model_in(name.text, top.child(path))
    models = [file for file in snapshot.listing if file.endswith(MODEL_SUFFIXES)]
    raise ModelError(f"there is no {name.text}", hint=f"it has {', '.join(models) or 'no model'}")


def _has_model(name: _HubName, snapshot: Snapshot) -> bool:
    wanted = PurePosixPath(name.path or ".")
    models = (PurePosixPath(file) for file in snapshot.listing if file.endswith(MODEL_SUFFIXES))
    return any(model.is_relative_to(wanted) for model in models)


def _read_and_remember(name: _HubName, snapshot: Snapshot, read: Callable[[ModelPlace], T]) -> T:
    """Remember a commit only when it has been read, since it is the one to fall back on."""
    result = read(place := _model_at(name, snapshot))
    # Sidecars are downloaded when they are read. Fetch the likely ones now, so that a later run
    # with other options needs no network.
    nearest = place.folder.nearest_with_config()
    for folder in (*place.folder.sidecar_folders(), *([nearest] if nearest else [])):
        folder.fetch(likely_sidecars(folder.file_names(), place.names[0]))
    name.remember(snapshot)
    snapshot.on_new_copy = name.remember
    return result


def _not_fetched(earlier: Snapshot) -> list[str]:
    """List the likely sidecars that an earlier release did not download."""
    fetched = earlier.first_fetched or [""]
    return [name for name in likely_sidecars(earlier.listing, fetched[0]) if name not in fetched]


def _lacks_nothing(earlier: Snapshot) -> bool:
    # That release might have listed another tool's download, and not the repository. Nearly
    # every repository has one of these files, which a tool that only loads the model leaves out.
    is_complete = any(name in earlier.listing for name in (".gitattributes", "README.md"))
    return is_complete and not _not_fetched(earlier)


def _keep_to_what_was_fetched(earlier: Snapshot) -> str:
    """Take the files that are not at hand off the listing, and return words that say which."""
    folder = PurePosixPath((earlier.first_fetched or [""])[0]).parent
    # Without its own config, a model would be given that of the folder above.
    missing = [name for name in _not_fetched(earlier) if name != str(folder / MODEL_CONFIG)]
    earlier.listing = [name for name in earlier.listing if name not in missing]
    return f", without {', '.join(missing)}" if missing else ""
