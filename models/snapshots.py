"""One commit of a hub repository, seen as folders whose files are downloaded when first read."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from infer_cli.errors import ModelError
from infer_cli.formats.folders import Folder
from infer_cli.models.folder_contents import CONFIG_FILES
from infer_cli.support.notes import note


@dataclass
class Snapshot:
    """The files of a commit, and where on disk some of them are."""

    repo: str
    commit: str
    listing: Sequence[str]
    revision: str | None = None  # As the user wrote it.
    copies: list[str] = field(default_factory=list)
    """The folders that files were downloaded to. Looking there needs no hub client."""
    first_fetched: Sequence[str] | None = None
    """The files that an earlier release took for the model, by which its runs identify it."""
    hub_failure: ModelError | None = None  # Once there is one, the hub is not tried again.
    on_new_copy: Callable[["Snapshot"], None] | None = None
    _announced: bool = False

    def fetch(self, names: Sequence[str]) -> list[Path]:
        for copy in self.copies:
            paths = [Path(copy, name) for name in names]
            if all(path.exists() for path in paths):
                return paths
        folder = self._find_or_download(names)
        if str(folder) not in self.copies:
            self.copies.insert(0, str(folder))
            if self.on_new_copy:
                self.on_new_copy(self)
        return [folder / name for name in names]

    def _find_or_download(self, names: Sequence[str]) -> Path:
        from infer_cli.models import hub

        if folder := hub.find_cached(self.repo, self.commit, names):
            return folder
        if self.hub_failure:
            raise self.hub_failure
        if not self._announced:
            note(f"downloading {self.repo}")
            self._announced = True
        return hub.download(self.repo, self.commit, names)


@dataclass(frozen=True)
class HubFolder(Folder):
    snapshot: Snapshot
    path: PurePosixPath = PurePosixPath()  # noqa: RUF009  # It is immutable.

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> "HubFolder | None":
        return HubFolder(self.snapshot, self.path.parent) if self.path.name else None

    def child(self, name: str) -> "HubFolder":
        return HubFolder(self.snapshot, self.path / name)

    def file_names(self) -> list[str]:
        prefix = f"{self.path}/" if self.path.name else ""
        inside = (n.removeprefix(prefix) for n in self.snapshot.listing if n.startswith(prefix))
        return sorted(name for name in inside if "/" not in name)

    def has(self, name: str) -> bool:
        return self._from_top(name) in self.snapshot.listing

    def fetch(self, names: Sequence[str]) -> list[Path]:
        return self.snapshot.fetch([*map(self._from_top, names)]) if names else []

    def address(self, name: str) -> str:
        revision = f"@{self.snapshot.revision}" if self.snapshot.revision else ""
        return f"hf:{self.snapshot.repo}/{self._from_top(name)}{revision}"

    def content_id(self, weights: Sequence[str]) -> str:
        # Resume state records a digest of this, so the names in it have to stay as they are.
        snapshot = self.snapshot
        names = [*map(self._from_top, weights)]
        if snapshot.first_fetched and set(names) <= set(snapshot.first_fetched):
            names = [*snapshot.first_fetched]
        else:
            names += (name for name in CONFIG_FILES if name in snapshot.listing)
        return f"{snapshot.repo}@{snapshot.commit}:{','.join(sorted(names))}"

    def _from_top(self, name: str) -> str:
        return posixpath.normpath(self.path / name)
