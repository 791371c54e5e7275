"""Finding which of a graph's outputs holds the classes, and what kind of numbers it holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from infer_cli.errors import ModelError, suggest
from infer_cli.formats.graph import Graph, TensorInfo, shape_text
from infer_cli.spec.image_input import ImageInput, not_a_classifier
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

RunOnNoise = Callable[[], list[Array]]  # Returns all the model's outputs for one batch of noise.

_SCORE_NAMES = re.compile("logit|prob|softmax|score|pred", re.IGNORECASE)
_AUXILIARY_NAMES = re.compile("aux|hidden_state|pooler|embed|feature", re.IGNORECASE)
_MEANINGS = {
    "Softmax": "probabilities",
    "Sigmoid": "probabilities",
    "LogSoftmax": "log-probabilities",
    "Linear": "logits",
}


@dataclass(frozen=True)
class ClassOutput:
    """The output that holds the classes."""

    tensor: TensorInfo
    position: int
    classes: int | None
    """None when the model gives only an index, and its graph does not show out of how many."""
    meaning: str  # `logits`, `probabilities`, `log-probabilities`, `integers` or `indices`.
    keys: tuple[str | int, ...] = ()  # The classes of a ZipMap, in order.

    def rows(self, outputs: list[Array], count: int) -> Array:
        """Pick this output from the model's, as a row for each of the `count` images."""
        return _rows(self.tensor, self.keys, outputs[self.position], count)


def find_output(
    graph: Graph, image: ImageInput, name: str | None, probe: RunOnNoise
) -> ClassOutput:
    """Return the output called `name`, or else the likeliest. `probe` runs only if it must."""
    position = _position_of(graph, name) if name else _choose(graph, image)
    tensor, summary = graph.outputs[position], graph.summary["outputs"][position]
    keys = tuple(summary["keys"] or ())
    if not _could_hold_classes(tensor, summary, image):
        hint = f"the outputs are {'; '.join(map(str, graph.outputs))}"
        raise ModelError(f"the output {tensor} is not one score per class", hint=hint)

    def noise() -> Array:
        return _rows(tensor, keys, probe()[position], image.batch or 1)

    sizes = (tensor.shape or ())[1:] or tensor.shape
    classes = len(keys) or (max(sizes, key=lambda size: size or np.inf) if sizes else None)
    one_number = classes == 1 or (tensor.shape is not None and len(tensor.shape) < 2)
    if tensor.dtype.kind in "iu" and (summary["ending"] in ("ArgMax", "TopK") or one_number):
        return ClassOutput(tensor, position, summary["classes"], "indices")
    if classes is None or (not keys and len(tensor.shape or ()) < 2):
        classes = noise().shape[1]
    meaning = "integers" if tensor.dtype.kind in "iu" else _MEANINGS.get(summary["ending"])
    return ClassOutput(tensor, position, classes, meaning or _meaning_of(noise()), keys)


def _position_of(graph: Graph, name: str) -> int:
    names = [tensor.name for tensor in graph.outputs]
    positions = {f"output_{number}": number for number in range(len(names))}
    positions |= {name: number for number, name in enumerate(names)}
    if name not in positions:
        raise ModelError(f"{graph.name} has no output {name!r}", hint=suggest(name, names))
    return positions[name]


def _choose(graph: Graph, image: ImageInput) -> int:
    outputs = list(zip(graph.outputs, graph.summary["outputs"]))
    usable = [n for n, (t, summary) in enumerate(outputs) if _could_hold_classes(t, summary, image)]
    shapes = [tensor.shape or () for tensor in graph.outputs]
    has_boxes = any("box" in tensor.name.lower() for tensor in graph.outputs)
    has_boxes |= any(len(shape) == 3 and shape[2] == 4 for shape in shapes)
    if has_boxes or "NonMaxSuppression" in graph.summary["operators"]:
        raise not_a_classifier(graph, "an object detector")
    main = [n for n in usable if not _AUXILIARY_NAMES.search(graph.outputs[n].name)]
    if not main:
        hint = "if one output does hold class scores, name it with --output-name" if usable else ""
        raise not_a_classifier(graph, _other_kind(graph, bool(usable)), hint)
    scores = [n for n in main if graph.outputs[n].dtype.kind not in "iu"] or main
    named = [n for n in scores if _SCORE_NAMES.search(graph.outputs[n].name)] or scores
    if len(named) > 1:
        others = ", ".join(graph.outputs[n].name for n in named[1:])
        note(f"using the output {graph.outputs[named[0]].name}; --output-name can choose {others}")
    return named[0]


def _could_hold_classes(tensor: TensorInfo, summary: dict[str, Any], image: ImageInput) -> bool:
    if summary["keys"]:
        return True
    if tensor.dtype.kind not in "fiu" or summary["ending"] == "TopKValues":
        return False
    batch, *others = tensor.shape or (None,)
    is_one_row = sum(size not in (None, 1) for size in others) <= 1
    return is_one_row and (not others or batch in (None, image.batch or 1))


def _other_kind(graph: Graph, has_vectors: bool) -> str:
    """Say what a model that is no classifier seems to be, for the error message."""
    first = graph.outputs[0]
    if has_vectors or _AUXILIARY_NAMES.search(first.name):
        return "a feature extractor"
    if len(first.shape or ()) == 3:
        return "an object detector, or a model that gives a sequence"
    if len(first.shape or ()) == 4:
        return "a segmentation or image-to-image model, or a backbone without its head"
    return "a model of some other kind"


def _rows(tensor: TensorInfo, keys: tuple[str | int, ...], value: Any, count: int) -> Array:
    array = np.array([[row[key] for key in keys] for row in value]) if keys else np.asarray(value)
    has_batch_axis = array.shape[:1] == (count,)
    long_axes = sum(size > 1 for size in (array.shape[1:] if has_batch_axis else array.shape))
    if not array.size or not (has_batch_axis or count == 1) or long_axes > 1:
        raise ModelError(
            f"for {count} image(s) the output {tensor.name} has shape {shape_text(array.shape)}, "
            "which is not one score per class: it seems to be a segmentation or detection model",
            hint="infer-cli run takes any graph",
        )
    return array.reshape(count, -1)


def _meaning_of(rows: Array) -> str:
    """Tell logits from probabilities by their values, where the graph's last node does not."""
    rows = rows.astype(np.float64)
    if rows.shape[1] > 1:
        if rows.min() >= 0 and np.allclose(rows.sum(1), 1, atol=5e-3):
            return "probabilities"
        if rows.max() <= 1e-3 and np.allclose(np.exp(rows).sum(1), 1, atol=5e-3):
            return "log-probabilities"
    return "logits"
