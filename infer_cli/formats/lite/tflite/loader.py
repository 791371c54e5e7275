"""Loading a TFLite file."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from infer_cli.formats.graph import Graph
from infer_cli.formats.lite import facts
from infer_cli.formats.lite.loading import load_converted

if TYPE_CHECKING:
    from infer_cli.formats.draft import Draft


def load(name: str, path: Path, key: bytes | None) -> Graph:
    return load_converted(name, path, "tflite", _convert, _read_documents)


def _convert(content: bytes) -> "Draft":
    from infer_cli.formats.lite.convert import convert
    from infer_cli.formats.lite.tflite.operators import DIALECT
    from infer_cli.formats.lite.tflite.reader import TFLiteFile

    return convert(TFLiteFile(content).network(), DIALECT, len(content))


def _read_documents(content: bytes) -> dict[str, str]:
    from infer_cli.formats.lite.tflite.metadata import describe
    from infer_cli.formats.lite.tflite.reader import TFLiteFile

    return {facts.TFLITE_METADATA: json.dumps(describe(TFLiteFile(content).metadata(), content))}
