"""What a model brings with it: metadata, and the files beside it."""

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

_RESULTS = re.compile(
    rb'\Z|path,index,label,score,error|\{"path": "|Image: .* infer result: \d+\n'
    rb"|[^\t\n]+\t\d+\t[^\t\n]*\t(-?\d+\.\d{4})?(\tunsure)?\n"
)


@dataclass(frozen=True)
class Belongings:
    graph: Graph
    image: ImageInput
    consulted: set[Path] = field(default_factory=set)
    """The files beside the model that have been looked at."""

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self.graph.summary["metadata"])

    @property
    def stem(self) -> str:
        files = self.graph.files
        return files[0].stem if files else "model"

    def beside(self, *names: str) -> Iterator[Path]:
        """The files of these names, in any letter case, that lie beside the model."""
        for main in self.graph.files[:1]:
            # Hub repositories keep their exports in onnx/, and the configuration above that.
            folder = main.absolute().parent if main.parent.name in ("", "..") else main.parent
            for place in (folder, folder.parent)[: 2 if folder.name == "onnx" else 1]:
                try:
                    found = {path.name.lower(): path for path in sorted(place.iterdir())}
                except OSError:
                    found = {name.lower(): place / name for name in names}
                paths = (found[name.lower()] for name in names if name.lower() in found)
                for path in (path for path in paths if path.is_file() and not _is_results(path)):
                    self.consulted.add(path)
                    yield path

    def json(self, name: str) -> tuple[dict[str, Any], str]:
        """A JSON document of the model's, empty if there is none, and what to call it."""
        if name in self.graph.documents:
            content, origin = self.graph.documents[name], f"the model's {name}"
        elif path := next(self.beside(name), None):
            content, origin = text.decode(text.read_file(path, "file")), str(path)
        else:
            return {}, name
        try:
            document = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise Error(f"{origin} is not valid JSON: {error}") from None
        return (document if isinstance(document, dict) else {}), origin


def _is_results(path: Path) -> bool:
    """People name results after their model. A shell makes that file, empty, before we start."""
    with suppress(OSError), open(path, "rb") as file:
        return bool(_RESULTS.match(file.read(8192)))
    return False
