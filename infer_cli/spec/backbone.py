"""Making any model give features, and putting a new last layer on those."""

import re
from dataclasses import replace

from infer_cli.errors import ModelError, suggest
from infer_cli.formats.edits import Edit, Features
from infer_cli.formats.graph import UNCUT, Graph, TensorInfo
from infer_cli.spec.class_output import ClassOutput
from infer_cli.spec.heads.embedding import Embedding
from infer_cli.spec.heads.monotonic import Raw
from infer_cli.spec.labels import INDICES, Labels
from infer_cli.spec.resolver import Resolver
from infer_cli.spec.spec import Spec
from infer_cli.support.notes import note

# The names of outputs that are features already, the likeliest first.
_FEATURE_NAMES = ("image_embeds", "pooler", "embed|feature")
_HIDDEN_STATES = "hidden_state|feature|patch_tokens"


def backbone_spec(parts: Resolver, output_name: str | None) -> Spec:
    """Return the Spec that gives a model's features. `output_name` names an output to take."""
    model = parts.model.edited(_features_of(parts, output_name))
    if UNCUT in model.load().summary["metadata"]:
        found = f"no last linear layer was found in {model.load().name}"
        note(f"{found}, so its outputs serve as features; for an optimized model, use the original")
    return Spec(
        model=model,
        input=parts.input,
        recipe=parts.preprocessor.recipe,
        output=ClassOutput(model.load().outputs[0], 0, None, "features"),
        labels=INDICES,
        head=Embedding("embedding"),
        sidecar_files=frozenset(parts.bundle.files_read),
    )


def with_classes(spec: Spec, labels: Labels, *edits: Edit, identity: str | None = None) -> Spec:
    """Return the Spec whose graph ends in these edits, which give each label's probability."""
    model = spec.model.edited(*edits, identity=identity)
    output = ClassOutput(model.load().outputs[0], 0, len(labels.names), "probabilities")
    return replace(spec, model=model, output=output, labels=labels, head=Raw("raw"))


def _features_of(parts: Resolver, output_name: str | None) -> Features:
    graph = parts.model.load()
    names = [tensor.name for tensor in graph.outputs]
    if output_name and output_name not in names:
        message = f"{graph.name} has no output {output_name!r}"
        raise ModelError(message, hint=suggest(output_name, names))
    if output_name or graph.is_backbone:
        return Features(output_name or names[0], before_last_layer=False)
    for pattern in _FEATURE_NAMES:
        if vector := _output_named(graph, pattern, ranks=(2,)):
            return Features(vector.name, before_last_layer=False)
    try:
        return Features(parts.output.tensor.name, before_last_layer=True)
    except ModelError:
        lone_map = len(names) == 1 and len(graph.outputs[0].shape or ()) == 4
        if not (hidden := _output_named(graph, "" if lone_map else _HIDDEN_STATES, ranks=(3, 4))):
            raise
        return Features(hidden.name, before_last_layer=False)


def _output_named(graph: Graph, pattern: str, ranks: tuple[int, ...]) -> TensorInfo | None:
    fitting = (tensor for tensor in graph.outputs if len(tensor.shape or ()) in ranks)
    return next((tensor for tensor in fitting if re.search(pattern, tensor.name.lower())), None)
