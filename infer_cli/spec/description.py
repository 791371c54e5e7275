"""What `inspect` shows. docs/formats.md gives the keys."""

import json
from typing import Any

from infer_cli.errors import Error, ModelError
from infer_cli.formats.graph import TensorInfo, shape_text
from infer_cli.formats.lite.facts import OPERATORS, PRODUCER
from infer_cli.formats.table import TITLES
from infer_cli.spec.families import stored
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve
from infer_cli.spec.resolver import Resolver
from infer_cli.spec.spec import Spec
from infer_cli.support.text import printable

_FORMATS = TITLES | {"checkpoint": "checkpoint"}
_LABELS_SHOWN = 5
# For a converted format, the metadata keys of the original's producer and operators.
_OWN_FACTS = {"mindir": ("mindspore.producer", "mindspore.operators")}
_OWN_FACTS |= dict.fromkeys(("tflite", "mslite"), (PRODUCER, OPERATORS))


def describe(options: ModelOptions) -> dict[str, Any]:
    """Describe any graph. What stops it from classifying is listed under `problems`."""
    is_derived = options.has_words or options.groups or options.threshold is not None
    spec = resolve(options) if is_derived else None
    options = options.allowing_no_head()
    graph = spec.graph if spec else options.graph
    summary, metadata = graph.summary, graph.summary["metadata"]
    producer, operators = summary["producer"], summary["operators"]
    if keys := _OWN_FACTS.get(graph.format):
        producer, operators = metadata[keys[0]], json.loads(metadata[keys[1]])
    description = {
        "model": graph.name,
        "format": graph.format,
        "producer": producer,
        "encrypted": graph.secret,
        "ir_version": summary["ir_version"],
        "opset": summary["opset"],
        "parameters": summary["parameters"],
        "inputs": [_tensor(tensor) for tensor in graph.inputs],
        "outputs": [_tensor(tensor) for tensor in graph.outputs],
        "operators": operators,
        "onnx_operators": summary["operators"],
        "optimized": stored.optimization(graph),
        **dict.fromkeys(_PARTS),
        "threshold": spec.threshold if spec else stored.number(graph, "threshold"),
        "problems": [],
    }
    try:
        parts = spec or Resolver(options)
    except ModelError as error:
        return description | {"problems": [str(error)]}
    for key, (part, overrides) in _PARTS.items():
        try:
            description[key] = part(parts)
        except Error as error:
            if any(getattr(options, name) is not None for name in overrides):
                raise  # The mistake is in an option, not in the model.
            description["problems"] = list(dict.fromkeys([*description["problems"], str(error)]))
    return description


def _tensor(tensor: TensorInfo) -> dict[str, Any]:
    return {"name": tensor.name, "dtype": tensor.dtype.name, "shape": tensor.shape}


def _classifier(parts: Resolver | Spec) -> dict[str, Any]:
    return {
        "layout": "NHWC" if parts.input.channels_last else "NCHW",
        "channels": parts.input.channels,
        "output": parts.output.tensor.name,
        "classes": parts.output.classes,
        "output_holds": parts.output.meaning,
        "scores": parts.head.name,
    }


def _labels(parts: Resolver | Spec) -> dict[str, Any]:
    labels = parts.labels
    return {"origin": labels.origin, "guessed": labels.guessed, "names": list(labels.names)}


def _recipe(parts: Resolver | Spec) -> dict[str, Any]:
    recipe = parts.preprocessor.recipe
    source = {"origin": recipe.origin, "guessed": recipe.guessed}
    return {**source, "steps": recipe.tables(), "toml": recipe.to_toml()}


# Each part that can fail alone, with the options that may be to blame.
_PARTS = {
    "classifier": (_classifier, ["output_name"]),
    "labels": (_labels, ["labels", "label_offset"]),
    "recipe": (_recipe, ["recipe"]),
}


def to_text(facts: dict[str, Any]) -> str:
    kind = _FORMATS[facts["format"]] + (", encrypted" if facts["encrypted"] else "")
    producer = facts["producer"] if facts["format"] != "checkpoint" else ""
    rows = [
        ("model", facts["model"]),
        ("format", f"{kind}, from {producer}" if producer else kind),
        ("parameters", f"{facts['parameters']:,}"),
    ]
    for side in ("input", "output"):
        for tensor in facts[f"{side}s"]:
            shape = shape_text(tensor["shape"])
            rows.append((side, f"{tensor['name']}  {tensor['dtype']}  {shape}"))
    rows.append(("operators", ", ".join(f"{name} {n}" for name, n in facts["operators"].items())))
    if int8 := facts["optimized"]:
        how = f"guarded, {int8['run_again']:.1%} run again" if int8["guarded"] else "no guard"
        measured = f"{int8['agreement']:.2%} of {int8['checked']:,} images kept their class"
        rows.append(("optimized", f"int8, {how}; {measured}"))
    if head := facts["classifier"]:
        rows.append(("images", f"{head['layout']}, {head['channels']} channel(s)"))
        count = head["classes"] or "unknown"
        rows.append(("classes", f"{count}, as {head['output_holds']} in {head['output']}"))
        rows.append(("scores", head["scores"]))
    if facts["threshold"] is not None:
        rows.append(("threshold", f"{facts['threshold']:g}"))
    if labels := facts["labels"]:
        names = labels["names"]
        names = [*names[:_LABELS_SHOWN], "..."] if len(names) > _LABELS_SHOWN else names
        rows.append(("labels", _origin(labels) + (f": {'; '.join(names)}" if names else "")))
    rows += [("problem", problem) for problem in facts["problems"]]
    if recipe := facts["recipe"]:
        rows.append(("recipe", _origin(recipe)))
    table = "".join(f"{title:<12}{printable(value)}\n" for title, value in rows)
    return f"{table}\n{recipe['toml']}" if recipe else table


def _origin(part: dict[str, Any]) -> str:
    return f"{part['origin']} (a guess)" if part["guessed"] else f"from {part['origin']}"
