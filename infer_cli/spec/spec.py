"""Everything about classifying with one graph, each part worked out once and when first needed."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.errors import Error, ImageError, suggest
from infer_cli.formats.graph import Graph, shape_text
from infer_cli.preprocess.decode import Encoded
from infer_cli.preprocess.execute import Execute
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec import recipes
from infer_cli.spec.class_output import ClassOutput, find_output
from infer_cli.spec.families import discover, own
from infer_cli.spec.families.belongings import Belongings
from infer_cli.spec.image_input import find_input
from infer_cli.spec.labels import labels
from infer_cli.spec.labels.files import labels_from, read_labels
from infer_cli.spec.labels.labels import Labels
from infer_cli.spec.options import Choices
from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

SCORES = ("auto", "softmax", "sigmoid", "raw")


class Spec:
    def __init__(self, graph: Graph, choices: Choices) -> None:
        self.graph = graph
        self.choices = choices
        self.input = find_input(graph)
        self._belongings = Belongings(graph, self.input)

    @cached_property
    def recipe(self) -> Recipe:
        choices = self.choices
        return recipes.resolve_recipe(self._belongings, choices.recipe).with_decode(
            exact=choices.exact or None,
            background=choices.background,
            max_pixels=choices.max_pixels,
            max_bytes=choices.max_bytes,
        )

    @cached_property
    def output(self) -> ClassOutput:
        name = self.choices.output_name or own.stored(self.graph, "output_name")
        return find_output(self.graph, self.input, name, lambda: self._outputs_for_noise)

    @cached_property
    def scores(self) -> str:
        """What turns the output into scores: `softmax`, `sigmoid` or `raw`."""
        chosen = self.choices.scores
        if chosen == "auto":
            chosen = discover("scores", self._belongings) or "auto"
            # A multi-label configuration says what logits need, not that the graph gives logits.
            if not own.stored(self.graph, "scores") and self.output.meaning != "logits":
                chosen = "auto"
        if chosen not in SCORES:
            raise Error(f"unknown kind of scores {chosen!r}", hint=suggest(chosen, SCORES))
        if chosen != "auto":
            return chosen
        if self.output.meaning not in ("logits", "log-probabilities"):
            return "raw"
        return "sigmoid" if self.output.classes == 1 else "softmax"

    @cached_property
    def labels(self) -> Labels:
        found = self._unaligned_labels()
        if found is None:
            return labels.INDICES
        if found.guessed:
            note("the labels are a guess (ImageNet's, from the class count); choose with --labels")
        spare_last = self.graph.format == "mindir"
        found, said = labels.aligned(
            found, self.output.classes, self.choices.label_offset, spare_last
        )
        if said:
            note(said)
        return found

    @property
    def files_beside(self) -> set[Path]:
        """The files beside the model that its recipe and labels depend on."""
        _ = self.output, self.recipe, self.labels, self.scores
        return set(self._belongings.consulted)

    def _unaligned_labels(self) -> Labels | None:
        given, keys = self.choices.labels, self.output.keys
        if isinstance(given, str | os.PathLike):
            return read_labels(Path(given))
        if given is not None:
            return labels_from(list(given), "the list given")
        if keys and keys != tuple(range(len(keys))):
            return labels_from(keys, "the model's ZipMap")
        if found := discover("labels", self._belongings):
            assert isinstance(found, Labels)
            return found
        if self.output.classes in (labels.IMAGENET_CLASSES, labels.IMAGENET_CLASSES + 1):
            return labels.imagenet("ImageNet-1k, by the number of classes", guessed=True)
        return None

    @cached_property
    def _chain(self) -> Execute:
        return Execute([self.recipe.decode, *self.recipe.steps], shortcuts=True)

    def tensor(self, data: Encoded, lap: Callable[[str], object] = str) -> Array:
        """Turn one file into one sample for the model. `lap` is told as each stage ends."""
        tensor, wanted = self._chain._run(data, lap), self.input.sample_shape
        if any(want and want != got for want, got in zip(wanted, tensor.shape)):
            raise ImageError(
                f"the recipe makes it {shape_text(tensor.shape)}, "
                f"but the model takes {shape_text(wanted)}",
                "wrong_size",
            )
        return tensor

    def stack(self, samples: Sequence[Array], size: int) -> Array:
        """Make a batch of `size`, repeating the last sample to fill it."""
        batch = (
            samples[0]
            if size == 1
            else np.stack([*samples, *[samples[-1]] * (size - len(samples))])
        )
        return batch.reshape(self.input.batch_shape(size, samples[0].shape))

    @cached_property
    def sample_shape(self) -> tuple[int, ...]:
        if None in self.input.sample_shape:
            return recipes.sample(self.recipe).shape
        return tuple(size or 0 for size in self.input.sample_shape)

    def noise(self, count: int) -> list[Array]:
        """Seeded samples, for learning by trial what the graph does not say."""
        dtype = self.input.tensor.dtype
        values = np.random.default_rng(0).random((count, *self.sample_shape))
        values *= np.linspace(1, 0.2, count)[:, None, None, None]
        return list((values if dtype.kind == "f" else values * 127).astype(dtype))

    @cached_property
    def _outputs_for_noise(self) -> list[Array]:
        # Always on the CPU, so that no decision depends on the device.
        size = self.input.batch or 1
        with Model.build(self.graph, Context("cpu", threads=1)) as model:
            return model.predict([self.stack(self.noise(size), size)])
