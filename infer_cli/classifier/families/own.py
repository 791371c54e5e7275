"""Our own ONNX metadata, which `convert` writes. docs/formats.md gives its keys."""

import json
from dataclasses import replace

from infer_cli.classifier.families.belongings import Belongings
from infer_cli.classifier.labels import Labels
from infer_cli.errors import Error
from infer_cli.graph import Graph
from infer_cli.preprocess.recipe import Recipe, from_toml

SOURCE = "the model's metadata"
PREFIX = "infer_cli."
FORMAT_VERSION = "1"


def stored(graph: Graph, key: str) -> str | None:
    metadata: dict[str, str] = graph._summary["metadata"]
    if (version := metadata.get(f"{PREFIX}format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise Error(
            f"{graph._origin.name} has metadata of format {version}, "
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
