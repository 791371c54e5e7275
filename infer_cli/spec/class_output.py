"""Finding which of a graph's outputs holds the classes, and what kind of numbers it holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from infer_cli.errors import ModelError, suggest
from infer_cli.formats.graph import PROBABILITIES, Graph, TensorInfo, shape_text
from infer_cli.formats.lite.facts import quantization_of
from infer_cli.spec.image_input import ImageInput, not_a_classifier
from infer_cli.spec.labels import IMAGENET_CLASSES
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

RunOnNoise = Callable[[], list[Array]]  # Returns all the model's outputs for one batch of noise.
CountLabels = Callable[[], int | None]
Numbers = TypeVar("Numbers")  # An array of NumPy's or of PyTorch's.

_SCORE_NAMES = re.compile("logit|prob|softmax|score|pred", re.IGNORECASE)
_AUXILIARY_NAMES = re.compile("aux|hidden_state|pooler|embed|feature", re.IGNORECASE)
_BOXES = re.compile(r"box(es)?(_?(pred|coord|reg|out)\w*)?[\W\d_]*$")
_ENDINGS_OF_FEATURES = {"Relu", "Clip", "HardSwish", "Gelu", "LayerNormalization", "MaxPool"}
_MEANINGS = {
    "Softmax": "probabilities",
    "Sigmoid": "probabilities",
    "QLinearSoftmax": "probabilities",
    "QLinearSigmoid": "probabilities",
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
    meaning: str
    """`logits`, `probabilities`, `log-probabilities`, `integers`, `indices` or `features`."""
    keys: tuple[str | int, ...] = ()  # The classes of a ZipMap, in order.
    quantization: tuple[float, float] | None = None  # The scale and zero point of integer outputs.

    def rows(self, outputs: list[Array], count: int) -> Array:
        """Pick this output from the model's, as a row for each of the `count` images."""
        return self.rows_of(outputs[self.position], count)

    def rows_of(self, value: Array, count: int) -> Array:
        rows = _rows(self.tensor, self.keys, value, count)
        return self.dequantized(rows.astype(np.float64)) if self.quantization else rows

    def dequantized(self, values: Numbers) -> Numbers:
        """Return the real numbers that this output's values, given as floats, stand for."""
        if not self.quantization:
            return values
        scale, zero_point = self.quantization
        return (values - zero_point) * scale  # type: ignore[operator, return-value]


def find_output(
    graph: Graph, image: ImageInput, name: str | None, probe: RunOnNoise, labels: CountLabels
) -> ClassOutput:
    """Return the output called `name`, or else the likeliest. The callables run only if needed."""
    position = _position_of(graph, name) if name else _choose(graph, image, labels)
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
    meaning = _MEANINGS.get(summary["ending"])
    if tensor.dtype.kind not in "iu":
        # Sums of only some of a softmax's values, as for words, add up to less than 1.
        if not meaning and tensor.name == PROBABILITIES and (abs(noise() - 0.5) <= 0.5001).all():
            meaning = "probabilities"
        return ClassOutput(tensor, position, classes, meaning or _meaning_of(noise()), keys)
    if known := summary["quantization"] or quantization_of(graph, tensor):
        scale, zero_point = known
        meaning = meaning or _meaning_of((noise() * 1.0 - zero_point) * scale, scale)
        return ClassOutput(tensor, position, classes, meaning, keys, (scale, zero_point))
    if tensor.dtype.itemsize > 1:
        return ClassOutput(tensor, position, classes, "integers", keys)
    # Eight bits without a scale are probabilities over their whole range, as TFLite's are.
    quantization = (1 / 255, np.iinfo(tensor.dtype).min)
    return ClassOutput(tensor, position, classes, "probabilities", keys, quantization)


def _position_of(graph: Graph, name: str) -> int:
    names = [tensor.name for tensor in graph.outputs]
    positions = {f"output_{number}": number for number in range(len(names))}
    positions |= {name: number for number, name in enumerate(names)}
    if name not in positions:
        raise ModelError(f"{graph.name} has no output {name!r}", hint=suggest(name, names))
    return positions[name]


def _choose(graph: Graph, image: ImageInput, count_labels: CountLabels) -> int:
    tensors, summaries = graph.outputs, graph.summary["outputs"]
    usable = [n for n, t in enumerate(tensors) if _could_hold_classes(t, summaries[n], image)]
    if _is_detector(graph):
        raise not_a_classifier(graph, "an object detector")
    main = [n for n in usable if not _AUXILIARY_NAMES.search(tensors[n].name)]
    count = count_labels() if len(usable) > 1 else None

    def fits(number: int, spare: int = 0) -> bool:
        classes = len(summaries[number]["keys"] or ()) or max(_sizes(tensors[number]), default=0)
        return count is not None and classes > 1 and abs(classes - count) == spare

    if not main and not any(map(fits, usable)):
        hint = "if one output does hold class scores, name it with --output-name" if usable else ""
        raise not_a_classifier(graph, _other_kind(graph, bool(usable)), hint)
    # Each clue narrows the choice, unless it would leave nothing.
    clues: list[Callable[[int], object]] = [
        fits,
        main.__contains__,
        lambda n: (count or 0) >= IMAGENET_CLASSES and fits(n, spare=1),
        lambda n: summaries[n]["ending"] not in ("ArgMax", "TopK"),
        lambda n: tensors[n].dtype.kind not in "iu",
        lambda n: _SCORE_NAMES.search(tensors[n].name),
        lambda n: summaries[n]["ending"] not in _ENDINGS_OF_FEATURES,
    ]
    for clue in clues:
        usable = [n for n in usable if clue(n)] or usable
    if len(usable) > 1:
        others = ", ".join(tensors[n].name for n in usable[1:])
        note(f"using the output {tensors[usable[0]].name}; --output-name can choose {others}")
    return usable[0]


def _sizes(tensor: TensorInfo) -> list[int]:
    shape = tensor.shape or ()
    return [size for size in shape[1:] or shape if size]


def _is_detector(graph: Graph) -> bool:
    """A name alone does not make an output boxes: a classifier can have a head `box_type`."""
    for tensor in graph.outputs:
        shape, name = tensor.shape or (), tensor.name.lower()
        if len(shape) == 3 and shape[2] == 4:
            return True
        if "box" in name and (len(shape) != 2 or (shape[1] in (4, None) and _BOXES.search(name))):
            return True
    return "NonMaxSuppression" in graph.summary["operators"]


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


def _meaning_of(rows: Array, step: float = 0) -> str:
    """Tell logits from probabilities by their values, where the graph's last node does not.

    `step` is the distance between neighbouring values, if they were quantised.
    """
    if 0 < step * 255 <= 1.01 and rows.min() >= 0:  # No logits fit in so narrow a range.
        return "probabilities"
    rows = rows.astype(np.float64)
    if rows.shape[1] > 1:
        if rows.min() >= 0 and np.allclose(rows.sum(1), 1, atol=5e-3):
            return "probabilities"
        if rows.max() <= 1e-3 and np.allclose(np.exp(rows).sum(1), 1, atol=5e-3):
            return "log-probabilities"
    return "logits"
