"""Our own ONNX metadata, which `convert` and `optimize` write. docs/formats.md gives its keys."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.preprocess.recipe import Recipe, from_toml
from infer_cli.spec.families.belongings import Belongings
from infer_cli.spec.labels.labels import Labels

SOURCE = "the model's metadata"
PREFIX = "infer_cli."
OPTIMIZED = f"{PREFIX}optimized"
FORMAT_VERSION = "1"


def stored(graph: Graph, key: str) -> str | None:
    metadata: dict[str, str] = graph.summary["metadata"]
    if (version := metadata.get(f"{PREFIX}format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise Error(
            f"{graph.name} has metadata of format {version}, "
            f"and this release reads {FORMAT_VERSION}",
            hint="upgrade infer-cli",
        )
    return metadata.get(PREFIX + key)


def to_metadata(recipe: Recipe, labels: Labels, scores: str, output_name: str) -> dict[str, str]:
    entries = {
        "format_version": FORMAT_VERSION,
        "recipe": recipe.to_toml(),
        "labels": json.dumps(list(labels.names)),
        "synsets": json.dumps(list(labels.synsets)),
        "guessed": json.dumps(["recipe"] * recipe.guessed + ["labels"] * labels.guessed),
        "scores": scores,
        "output_name": output_name,
    }
    return {PREFIX + key: value for key, value in entries.items()}


def passed_on(graph: Graph) -> dict[str, str]:
    """The metadata that still holds when a graph is saved with another recipe or other labels."""
    entries = graph.summary["metadata"].items()
    return {key: text for key, text in entries if key == OPTIMIZED or not key.startswith(PREFIX)}


def optimization(graph: Graph) -> dict[str, Any] | None:
    """What `optimize` measured, if it made this graph."""
    with suppress(ValueError, TypeError, KeyError):
        facts = json.loads(stored(graph, "optimized") or "")
        if all(0 <= facts[key] < math.inf for key in ("agreement", "run_again", "checked")):
            return {**facts, "guarded": bool(facts["guarded"])}
    return None


def _list(model: Belongings, key: str) -> list[str]:
    return [str(item) for item in json.loads(stored(model.graph, key) or "[]")]


def recipe(model: Belongings) -> Recipe | None:
    if (toml := stored(model.graph, "recipe")) is None:
        return None
    return replace(from_toml(toml, SOURCE), guessed="recipe" in _list(model, "guessed"))


def labels(model: Belongings) -> Labels | None:
    if not (names := _list(model, "labels")):
        return None
    return Labels(names, SOURCE, _list(model, "synsets"), "labels" in _list(model, "guessed"))


def scores(model: Belongings) -> str | None:
    return stored(model.graph, "scores")
