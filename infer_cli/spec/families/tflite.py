"""The recipe and the labels that a TFLite file has in its own metadata."""

import json
from typing import Any

from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.formats.lite.facts import TFLITE_METADATA
from infer_cli.preprocess.builtin import PILLOW_DECODE
from infer_cli.preprocess.geometry import Resize
from infer_cli.preprocess.recipe import Recipe
from infer_cli.preprocess.values import Normalize
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.files import labels_from

ORIGIN = "the TFLite metadata"


def recipe(model: ModelBundle) -> Recipe | None:
    if not (statistics := _part(model.graph, "normalization")):
        return None
    mean, std = statistics
    # TFLite's own libraries stretch the whole picture, with a bilinear filter.
    steps = Resize(model.input.size, "pillow-bilinear"), Normalize(mean, std)
    return Recipe(PILLOW_DECODE, steps, ORIGIN)


def labels_of_output(graph: Graph, output: int) -> Labels | None:
    """Return the labels of the output at this position. Each line of the file is one class."""
    try:
        files = _part(graph, "labels") or []
    except Error as error:
        message = f"cannot take the labels from {ORIGIN}: {error}"
        raise Error(message, hint="--labels overrides it") from error
    if output >= len(files) or not (file := files[output]):
        return None
    return labels_from(file["lines"], f"the model's {file['name']}")


def _part(graph: Graph, name: str) -> Any:
    part = json.loads(graph.documents.get(TFLITE_METADATA, "{}")).get(name)
    if isinstance(part, dict):
        raise Error(f"it is damaged: {part['problem']}")
    return part
