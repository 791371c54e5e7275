"""The form of a classifier that is quickest on a CPU: fixed shapes, and pixels in as bytes."""

from dataclasses import replace
from functools import cache as once
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from infer_cli.formats.graph import Graph
from infer_cli.preprocess.checks import as_size
from infer_cli.preprocess.geometry import CenterCrop, Resize
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec.image_input import ImageInput
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.spec.spec import Spec
from infer_cli.support import cache
from infer_cli.support.arrays import Array

if TYPE_CHECKING:
    import onnx


class Normalization(NamedTuple):
    """What a recipe does after its crop: pixels * gain + offset, perhaps in BGR order."""

    gain: Array
    offset: Array
    swapped: bool
    channels_first: bool


class QuickForm(NamedTuple):
    """How images are prepared for the quick models of one classifier."""

    usual: Preprocessor  # It gives the same pixels as the classifier's own.
    quick: Preprocessor  # With the SIMD resize, or else `usual` itself.
    normalization: Normalization | None  # None if the recipe's steps cannot go inside the graph.

    def graph_from(self, graph: Graph, batch_size: int) -> Graph:
        """Make a graph with the classifier's input take a batch of this form's samples."""
        preprocessor = self.usual
        shape = preprocessor.input.batch_shape(batch_size, preprocessor.sample_shape)

        @once
        def serialized() -> bytes:
            return bytes(self._edited(graph.to_onnx(), shape).SerializeToString())

        (entry,) = graph.summary["inputs"]
        entry = entry | {"shape": shape, "dtype": preprocessor.input.tensor.dtype.name}
        values = [np.asarray(part).tobytes() for part in self.normalization or ()]
        digest = cache.digest(graph.digest, repr(shape), *values)
        summary = {**graph.summary, "inputs": [entry]}
        return replace(graph, digest=digest, summary=summary, onnx_source=serialized)

    def _edited(self, model: "onnx.ModelProto", shape: tuple[int, ...]) -> "onnx.ModelProto":
        from infer_cli.formats.pixel_input import fix_shape, take_pixels
        from infer_cli.formats.token_pruning import keep_first_token

        if self.normalization:
            take_pixels(model, shape[2], *self.normalization)
        fix_shape(model, shape)
        keep_first_token(model)
        return model


def quick_form(spec: Spec, simd: bool) -> QuickForm:
    """The samples must be uniform. With `simd` the resize may move pixels a little."""
    image, (recipe, normalization) = spec.input, _split(spec) or (spec.recipe, None)
    if normalization:
        sample = spec.preprocessor.sample_shape
        height, width = sample[:2] if image.channels_last else sample[1:]
        tensor = replace(image.tensor, dtype=np.dtype(np.uint8), shape=(None, height, width, 3))
        image = ImageInput(tensor, None, 3, height, width, channels_last=True)
    usual, quick = Preprocessor(image, recipe), Preprocessor(image, recipe, simd=True)
    return QuickForm(usual, quick if simd and quick.chain.uses_simd else usual, normalization)


def _split(spec: Spec) -> tuple[Recipe, Normalization] | None:
    """Split the recipe into its geometry and the rest, if the rest is linear."""
    tensor, fused = spec.input.tensor, spec.preprocessor.chain.resize_crop_table()
    if not fused or tensor.dtype != np.float32 or len(tensor.shape or ()) != 4:
        return None
    resize, crop, table = fused
    if spec.input.channels != 3 or (crop and _may_pad_values(spec.recipe, resize, crop)):
        return None
    values = table.values.reshape(3, 256).astype(np.float64)
    gain, offset = (values[:, 255] - values[:, 0]) / 255, values[:, 0]
    line = gain[:, None] * np.arange(256) + offset[:, None]
    if not np.allclose(values, line, 0, 1e-5 * np.abs(values).max()):
        return None
    geometry = replace(spec.recipe, steps=(resize, crop) if crop else (resize,))
    return geometry, Normalization(gain, offset, table.swapped, not spec.input.channels_last)


def _may_pad_values(recipe: Recipe, resize: Resize, crop: CenterCrop) -> bool:
    """Whether the crop can add a border after the values are changed, which no byte can hold."""
    covers = resize.fit in ("auto", "cover") and all(
        side >= wanted for side, wanted in zip(as_size(resize.size), as_size(crop.size))
    )
    return not covers and recipe.steps[1] != crop
