"""What `inspect` shows. docs/formats.md gives the keys."""

import json
from typing import Any

from infer_cli.errors import Error, ModelError
from infer_cli.formats.graph import Graph, TensorInfo, shape_text
from infer_cli.formats.table import TITLES
from infer_cli.spec.families import own
from infer_cli.spec.options import Choices
from infer_cli.spec.spec import Spec
from infer_cli.support.text import printable

_FORMATS = TITLES | {"checkpoint": "safetensors checkpoint"}
_LABELS_SHOWN = 5


def describe(graph: Graph, choices: Choices) -> dict[str, Any]:
    """Describe any graph. What stops it from classifying is listed under `problems`."""
    summary, metadata = graph.summary, graph.summary["metadata"]
    is_mindir = graph.format == "mindir"
    found = {
        "model": graph.name,
        "format": graph.format,
        "producer": metadata["mindspore.producer"] if is_mindir else summary["producer"],
        "encrypted": graph.secret,
        "ir_version": summary["ir_version"],
        "opset": summary["opset"],
        "parameters": summary["parameters"],
        "inputs": [_tensor(tensor) for tensor in graph.inputs],
        "outputs": [_tensor(tensor) for tensor in graph.outputs],
        "operators": json.loads(metadata["mindspore.operators"])
        if is_mindir
        else summary["operators"],
        "onnx_operators": summary["operators"],
        "optimized": own.optimization(graph),
        **dict.fromkeys(_PARTS),
        "problems": [],
    }
    try:
        spec = Spec(graph, choices)
    except ModelError as error:
        return found | {"problems": [str(error)]}
    for key, (part, overrides) in _PARTS.items():
        try:
            found[key] = part(spec)
        except Error as error:
            if any(getattr(choices, name) is not None for name in overrides):
                raise  # The mistake is in an option, not in the model.
            found["problems"] = list(dict.fromkeys([*found["problems"], str(error)]))
    return found


def _tensor(tensor: TensorInfo) -> dict[str, Any]:
    return {"name": tensor.name, "dtype": tensor.dtype.name, "shape": tensor.shape}


def _classifier(spec: Spec) -> dict[str, Any]:
    return {
        "layout": "NHWC" if spec.input.channels_last else "NCHW",
        "channels": spec.input.channels,
        "output": spec.output.tensor.name,
        "classes": spec.output.classes,
        "output_holds": spec.output.meaning,
        "scores": spec.scores,
    }


def _labels(spec: Spec) -> dict[str, Any]:
    labels = spec.labels
    return {"origin": labels.origin, "guessed": labels.guessed, "names": list(labels.names)}


def _recipe(spec: Spec) -> dict[str, Any]:
    recipe = spec.recipe
    return {
        "origin": recipe.origin,
        "guessed": recipe.guessed,
        "steps": recipe.tables(),
        "toml": recipe.to_toml(),
    }


_PARTS = {
    "classifier": (_classifier, ["output_name"]),
    "labels": (_labels, ["labels", "label_offset"]),
    "recipe": (_recipe, ["recipe"]),
}


def to_text(found: dict[str, Any]) -> str:
    kind = _FORMATS[found["format"]] + (", encrypted" if found["encrypted"] else "")
    producer = found["producer"] if found["format"] != "checkpoint" else ""
    rows = [
        ("model", found["model"]),
        ("format", f"{kind}, from {producer}" if producer else kind),
        ("parameters", f"{found['parameters']:,}"),
        *(
            (side, f"{tensor['name']}  {tensor['dtype']}  {shape_text(tensor['shape'])}")
            for side in ("input", "output")
            for tensor in found[f"{side}s"]
        ),
        ("operators", ", ".join(f"{name} {count}" for name, count in found["operators"].items())),
    ]
    if made := found["optimized"]:
        how = f"guarded, {made['run_again']:.1%} run again" if made["guarded"] else "no guard"
        measured = f"{made['agreement']:.2%} of {made['checked']:,} images kept their class"
        rows.append(("optimized", f"int8, {how}; {measured}"))
    if head := found["classifier"]:
        rows.append(("images", f"{head['layout']}, {head['channels']} channel(s)"))
        count = head["classes"] or "unknown"
        rows.append(("classes", f"{count}, as {head['output_holds']} in {head['output']}"))
        rows.append(("scores", head["scores"]))
    if labels := found["labels"]:
        names = [
            *labels["names"][:_LABELS_SHOWN],
            *["..."] * (len(labels["names"]) > _LABELS_SHOWN),
        ]
        rows.append(("labels", _origin(labels) + (f": {'; '.join(names)}" if names else "")))
    rows += [("problem", problem) for problem in found["problems"]]
    if recipe := found["recipe"]:
        rows.append(("recipe", _origin(recipe)))
    table = "".join(f"{title:<12}{printable(value)}\n" for title, value in rows)
    return f"{table}\n{recipe['toml']}" if recipe else table


def _origin(part: dict[str, Any]) -> str:
    return f"{part['origin']} (a guess)" if part["guessed"] else f"from {part['origin']}"
