"""Loading a MindSpore Lite file."""

from pathlib import Path
from typing import TYPE_CHECKING

from infer_cli.formats.graph import Graph
from infer_cli.formats.lite.loading import load_converted

if TYPE_CHECKING:
    from infer_cli.formats.draft import Draft


def load(name: str, path: Path, key: bytes | None) -> Graph:
    return load_converted(name, path, "mslite", _convert)


def _convert(content: bytes) -> "Draft":
    from infer_cli.formats.lite.convert import convert
    from infer_cli.formats.lite.ms.operators import DIALECT
    from infer_cli.formats.lite.ms.reader import MsFile

    return convert(MsFile(content).network(), DIALECT, len(content))
