"""`ModelBundle`: a graph with its metadata, and the sidecar files that lie beside it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.spec.image_input import ImageInput
from infer_cli.support import text

_RESULTS = re.compile(  # The start of an empty file, or of one in any of our record formats.
    rb'\Z|path,index,label,score,error|\{"path": "|Image: .* infer result: \d+\n'
    rb"|[^\t\n]+\t\d+\t[^\t\n]*\t(-?\d+\.\d{4})?(\tunsure)?\n"
)


@dataclass(frozen=True)
class ModelBundle:
    """All that a family may look at to describe a model."""

    graph: Graph
    input: ImageInput
    encoding: str | None = None  # Of sidecar files that are not Unicode.
    files_read: set[Path] = field(default_factory=set)
    """The sidecar files that have been looked at so far."""
    _documents: dict[Path, str] = field(default_factory=dict)

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self.graph.summary["metadata"])

    @property
    def stem(self) -> str:
        return self.graph.files[0].stem if self.graph.files else "model"

    def beside(self, *names: str) -> Iterator[Path]:
        """Yield the files of these names, in any letter case, that lie beside the model."""
        for main in self.graph.files[:1]:
            # Hub repositories keep their exports in onnx/, and the configuration above that.
            folder = main.absolute().parent if main.parent.name in ("", "..") else main.parent
            for place in (folder, folder.parent)[: 2 if folder.name == "onnx" else 1]:
                try:
                    by_name = {path.name.lower(): path for path in sorted(place.iterdir())}
                except OSError:
                    by_name = {name.lower(): place / name for name in names}
                paths = (by_name[name.lower()] for name in names if name.lower() in by_name)
                for path in (path for path in paths if path.is_file() and not _is_results(path)):
                    self.files_read.add(path)
                    yield path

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
            raise Error(f"{origin} is not valid JSON: {error}") from None
        return (document if isinstance(document, dict) else {}), origin


def _is_results(path: Path) -> bool:
    """Whether a file holds our own records, which people name after the model as they do labels.

    An empty file counts, since a shell creates its output file before the command starts.
    """
    with suppress(OSError), open(path, "rb") as file:
        return bool(_RESULTS.match(file.read(8192)))
    return False
