"""The ONNX metadata that `convert` and `optimize` store. docs/formats.md gives its keys."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infer_cli.errors import Error
from infer_cli.formats.graph import METADATA_PREFIX as PREFIX
from infer_cli.formats.graph import OPTIMIZED, Graph
from infer_cli.preprocess.recipe import Recipe, from_toml
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import Labels
from infer_cli.spec.spec import Spec

ORIGIN = "the model's metadata"
# Version 2 adds `min_score` and `threshold`. A file with neither is written as 1.
_VERSIONS = ("1", "2")


def value(graph: Graph, key: str) -> str | None:
    """Return one entry of our metadata, or None if the graph has none of that key."""
    metadata: dict[str, str] = graph.summary["metadata"]
    if (version := metadata.get(f"{PREFIX}format_version", "1")) not in _VERSIONS:
        stored = f"{graph.name} has metadata of format {version}"
        raise Error(f"{stored}, and this release reads 1 and 2", hint="upgrade infer-cli")
    return metadata.get(PREFIX + key)


def to_metadata(spec: Spec) -> dict[str, str]:
    """Return the entries from which a saved graph resolves to this Spec again."""
    recipe, labels = spec.recipe, spec.labels
    guessed = {"recipe": recipe.guessed, "labels": labels.guessed}
    entries = {
        "format_version": "1",
        "recipe": recipe.to_toml(),
        "labels": json.dumps(list(labels.names)),
        "synsets": json.dumps(list(labels.synsets)),
        "guessed": json.dumps([part for part, is_guess in guessed.items() if is_guess]),
        "scores": spec.head.name,
        "output_name": spec.output.tensor.name,
    }
    for key, setting in {"min_score": spec.min_score, "threshold": spec.threshold}.items():
        if setting is not None:
            entries |= {"format_version": "2", key: repr(setting)}
    return {PREFIX + key: text for key, text in entries.items()}


def other_metadata(graph: Graph) -> dict[str, str]:
    """Return the entries that stay true when the graph is saved with another recipe or labels."""
    entries = graph.summary["metadata"].items()
    return {key: text for key, text in entries if key == OPTIMIZED or not key.startswith(PREFIX)}


def optimization(graph: Graph) -> dict[str, Any] | None:
    """Return what `optimize` measured, if it made this graph."""
    with suppress(ValueError, TypeError, KeyError):
        facts = json.loads(value(graph, "optimized") or "")
        if all(0 <= facts[key] < math.inf for key in ("agreement", "run_again", "checked")):
            return {**facts, "guarded": bool(facts["guarded"])}
    return None


def number(graph: Graph, key: str) -> float | None:
    if (text := value(graph, key)) is None:
        return None
    with suppress(ValueError):
        if math.isfinite(parsed := float(text)):
            return parsed
    raise Error(f"{graph.name} has the {key} {text!r} in its metadata, which is not a number")


def _list(model: ModelBundle, key: str) -> list[str]:
    return [str(item) for item in json.loads(value(model.graph, key) or "[]")]


def recipe(model: ModelBundle) -> Recipe | None:
    if (toml := value(model.graph, "recipe")) is None:
        return None
    return replace(from_toml(toml, ORIGIN), guessed="recipe" in _list(model, "guessed"))


def labels(model: ModelBundle) -> Labels | None:
    if not (names := _list(model, "labels")):
        return None
    return Labels(names, ORIGIN, _list(model, "synsets"), "labels" in _list(model, "guessed"))


def scores(model: ModelBundle) -> str | None:
    return value(model.graph, "scores")
