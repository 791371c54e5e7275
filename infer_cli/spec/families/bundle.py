"""`ModelBundle`: a graph with its metadata, and the sidecar files that lie beside it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infer_cli.errors import Error
from infer_cli.formats.folders import MODEL_CONFIG, Folder
from infer_cli.formats.graph import Graph
from infer_cli.spec.image_input import ImageInput
from infer_cli.support import text

_RESULTS = re.compile(  # The start of an empty file, or of one in any of our record formats.
    rb'\Z|path,index,label,score,error|(\[\n)?\{"path": "|Image: .* infer result: \d+\n'
    rb"|[^\t\n]+\t\d+\t[^\t\n]*\t(-?\d+\.\d{4})?(\tunsure)?\n"
)


class InvalidDocument(Error):
    """A sidecar is not in the syntax that its name promises."""


@dataclass(eq=False, repr=False)
class ModelBundle:
    """All that a family may look at to describe a model."""

    graph: Graph
    input: ImageInput
    encoding: str | None = None  # Of sidecar files that are not Unicode.
    files_read: set[Path] = field(default_factory=set)
    """The sidecar files that have been looked at so far."""
    _documents: dict[Path, str] = field(default_factory=dict)
    _folder_of: dict[Path, Folder] = field(default_factory=dict)  # Of each of `files_read`.
    _above: Folder | None = None  # If given, sidecars are looked for there instead.

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self.graph.summary["metadata"])

    @property
    def stem(self) -> str:
        return Path(self.graph.place.names[0]).stem if self.graph.place else "model"

    def neighbours(self) -> list[str]:
        """List the names of the files in the model's folder."""
        return [name for folder in self._folders()[:1] for name in folder.file_names()]

    def beside(self, *names: str) -> Iterator[Path]:
        """Yield the files of these names, in any letter case, that lie beside the model.

        This is the way to every sidecar: one on the hub is downloaded when it is asked for.
        """
        for folder in self._folders():
            # A folder that may not be listed can still hold files that may be read.
            listed = folder.file_names() or filter(folder.has, names)
            by_name = {name.lower(): name for name in listed}
            for name in (by_name[name.lower()] for name in names if name.lower() in by_name):
                if not _is_results(path := folder.fetch([name])[0]):
                    yield self._mark_read(path, folder)

    def named_by(self, sidecar: Path, location: str) -> Path | None:
        """Return the file that a sidecar names by a path from its own folder, if it is there."""
        folder = self._folder_of[sidecar]
        if not folder.has(location):
            return None
        return self._mark_read(folder.fetch([location])[0], folder)

    def inherited(self) -> "ModelBundle | None":
        """Return the model as the nearest folder above with a config.json describes it.

        None means that its own folder has one, or that there is none for its number of classes.
        """
        folders = self._folders()
        nearest = folders[0].nearest_with_config() if folders else None
        if nearest is None or nearest in folders:
            return None
        above = replace(self, _above=nearest)
        try:
            config, _ = above.json(MODEL_CONFIG)
        except InvalidDocument:  # Any program may keep a file of that name there.
            return None
        return above if self._may_have(_class_count(config)) else None

    def _may_have(self, classes: int | None) -> bool:
        shapes = (output.shape or (None, None) for output in self.graph.outputs)
        sizes = {size for shape in shapes for size in shape[1:] or shape}
        sizes |= {output["classes"] for output in self.graph.summary["outputs"]} - {None}
        return classes is not None and (classes in sizes or None in sizes)

    def _folders(self) -> list[Folder]:
        if self._above:
            return [self._above]
        return self.graph.place.folder.absolute().sidecar_folders() if self.graph.place else []

    def _mark_read(self, path: Path, folder: Folder) -> Path:
        self.files_read.add(path)
        self._folder_of[path] = folder
        return path

    def read_document(self, path: Path) -> str:
        """Read JSON or YAML, only once, so that a note about its encoding is not repeated."""
        if path not in self._documents:
            content = text.decode(text.read_file(path, "file"), path, self.encoding)
            self._documents[path] = text.tidied(content)
        return self._documents[path]

    def json(self, name: str) -> tuple[dict[str, Any], str]:
        """Return one of the model's JSON documents, or {}, and its name for messages."""
        if name in self.graph.documents:
            content, origin = self.graph.documents[name], f"the model's {name}"
        elif path := next(self.beside(name), None):
            content, origin = self.read_document(path), str(path)
        else:
            return {}, name
        try:
            document = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InvalidDocument(f"{origin} is not valid JSON: {error}") from None
        return (document if isinstance(document, dict) else {}), origin


def _class_count(config: dict[str, Any]) -> int | None:
    """Return the number of classes in timm's or transformers' config, or None for another file."""
    if isinstance(names := config.get("id2label"), dict):
        return len(names)
    count = config.get("num_classes") if "architecture" in config else None
    return count if isinstance(count, int) else None


def _is_results(path: Path) -> bool:
    """Whether a file holds our own records, which people name after the model as they do labels.

    An empty file counts, since a shell creates its output file before the command starts.
    """
    with suppress(OSError), open(path, "rb") as file:
        return bool(_RESULTS.match(file.read(8192)))
    return False
