"""Finding how a graph takes images: the batch, the size, the channels and their order."""

import math
from dataclasses import dataclass

from infer_cli.errors import ModelError
from infer_cli.formats.graph import Graph, Shape, TensorInfo
from infer_cli.formats.lite.facts import quantization_of
from infer_cli.preprocess.builtin import USUAL_SIZE

_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class ImageInput:
    """A graph's one input, read as images. A size is None where the model takes any."""

    tensor: TensorInfo
    batch: int | None  # None when the model takes any number of images.
    channels: int
    height: int | None
    width: int | None
    channels_last: bool
    quantization: tuple[float, int] | None = None
    """The scale and zero point of an integer input, if it came from a TFLite or .ms file."""

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        return (self.height, self.width) if self.height and self.width else None

    @property
    def size(self) -> tuple[int, int]:
        """The height and width that the model takes, or the usual ones if it takes any."""
        return self.size_or(USUAL_SIZE)

    def size_or(self, usual: tuple[int, int]) -> tuple[int, int]:
        """Return the size that the model takes. A side that may vary is in `usual`'s proportion."""
        if self.height:
            return self.height, self.width or max(1, self.height * usual[1] // usual[0])
        return (max(1, self.width * usual[0] // usual[1]), self.width) if self.width else usual

    @property
    def sample_shape(self) -> Shape:
        sides = (self.height, self.width)
        return (*sides, self.channels) if self.channels_last else (self.channels, *sides)

    def batch_shape(self, count: int, sample: tuple[int, ...]) -> tuple[int, ...]:
        """Return the input's shape for `count` samples. It may lack a batch or a channel axis."""
        shape = self.tensor.shape
        if shape is None or len(shape) == 4:
            return (count, *sample)
        return sample if _is_one_image(shape) else (count, *sample[1:])


def not_a_classifier(graph: Graph, seems: str, hint: str = "") -> ModelError:
    inputs, outputs = ("; ".join(map(str, side)) for side in (graph.inputs, graph.outputs))
    return ModelError(
        f"{graph.name} is not an image classifier: it seems to be {seems}. "
        f"It takes {inputs or 'nothing'} and gives {outputs}",
        hint=hint or "infer-cli run feeds raw tensors to any graph",
    )


def find_input(graph: Graph) -> ImageInput:
    if seems := _other_kind(graph):
        raise not_a_classifier(graph, seems)
    tensor, summary = graph.inputs[0], graph.summary["inputs"][0]
    shape = tensor.shape or (None,) * 4
    if len(shape) == 3:
        shape = (1, *shape) if _is_one_image(shape) else (shape[0], 1, *shape[1:])
    first, last = shape[1] in _CHANNEL_COUNTS, shape[3] in _CHANNEL_COUNTS
    if not (first or last or shape[1] is None or shape[3] is None):
        raise not_a_classifier(graph, "a model of feature maps or of many-band images")
    channels_last = last if first != last else summary["layout"] == "NHWC"
    batch, channels, height, width = (shape[0], shape[3], *shape[1:3]) if channels_last else shape
    channels = channels or summary["channels"] or 3
    if channels not in _CHANNEL_COUNTS:
        raise not_a_classifier(graph, f"a model of {channels}-channel data")
    quantization = quantization_of(graph, tensor)
    return ImageInput(tensor, batch, channels, height, width, channels_last, quantization)


def _is_one_image(shape: Shape) -> bool:
    """Whether a 3-D input is one image with channels, rather than a batch of grey ones."""
    return shape[0] == 3 or shape[2] in (1, 3)


def _other_kind(graph: Graph) -> str | None:
    """Say what the model seems to be if its inputs are not images, or else return None."""
    task = graph.summary["metadata"].get("task")
    tasks = {"detect": "an object detector", "obb": "an object detector"}
    tasks |= {"segment": "a segmentation model", "pose": "a pose estimator"}
    if task in tasks:
        return tasks[task]
    if any(tensor.dtype.name in ("int32", "int64", "object") for tensor in graph.inputs):
        has_tokens = any(len(tensor.shape or ()) <= 2 for tensor in graph.inputs)
        has_images = any(len(tensor.shape or ()) == 4 for tensor in graph.inputs)
        if has_tokens:
            return "a model of images and other inputs together" if has_images else "a text model"
    if len(graph.inputs) != 1:
        return f"a model with {len(graph.inputs)} inputs"
    if graph.inputs[0].dtype.kind not in "fiu":
        return f"a model of {graph.inputs[0].dtype} data"
    shape = graph.inputs[0].shape
    if shape is None or len(shape) == 4:
        return None
    if len(shape) == 3:
        is_sequence = shape.count(1) > 1 or "feature" in graph.inputs[0].name
        is_image = (shape[1] is not None and shape[1] == shape[2]) or _is_one_image(shape)
        return None if is_image and not is_sequence else "a model of audio or other sequences"
    if len(shape) > 4:
        return "a model of videos or volumes"
    length = (shape[-1] or 0) if shape else 0
    flat = length > 64 and math.isqrt(length) ** 2 == length
    return "a model of flattened pixels" if flat else "a model of tables, audio or other vectors"
