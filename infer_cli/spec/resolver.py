"""Working out a Spec. For each part, the user's option wins, then the model's own, then a guess."""

import os
from functools import cache, cached_property
from pathlib import Path

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.errors import Error, suggest
from infer_cli.spec import labels
from infer_cli.spec.class_output import ClassOutput, find_output
from infer_cli.spec.families import discovery, stored
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.heads import HEADS
from infer_cli.spec.heads.head import ClassIndex, Head
from infer_cli.spec.image_input import find_input
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.files import labels_from, read_labels
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.spec.recipes import resolve_recipe
from infer_cli.spec.spec import ModelReference, Spec
from infer_cli.support.arrays import Array
from infer_cli.support.importing import import_object
from infer_cli.support.notes import note


def resolve(options: ModelOptions) -> Spec:
    """Load a model, and work out how to classify with it."""
    parts = Resolver(options)
    return Spec(
        model=ModelReference(options.graph, options.key),
        input=parts.input,
        output=parts.output,  # A model that is no classifier is refused before anything is guessed.
        recipe=parts.preprocessor.recipe,
        labels=parts.labels,
        head=parts.head,
        sidecar_files=frozenset(parts.bundle.files_read),
    )


class Resolver:
    """Works out each part on first use, so `inspect` can show some parts though others fail."""

    def __init__(self, options: ModelOptions) -> None:
        self._options, self._graph = options, options.graph
        self.input = find_input(self._graph)
        self.bundle = ModelBundle(self._graph, self.input, options.encoding)

    @cached_property
    def preprocessor(self) -> Preprocessor:
        options = self._options
        recipe = resolve_recipe(self.bundle, options.recipe).with_decode(
            exact=options.exact or None,
            background=options.background,
            max_pixels=options.max_pixels,
            max_bytes=options.max_bytes,
        )
        return Preprocessor(self.input, recipe)

    @cached_property
    def output(self) -> ClassOutput:
        name = self._options.output_name or stored.value(self._graph, "output_name")
        return find_output(self._graph, self.input, name, cache(self._run_on_noise))

    @cached_property
    def head(self) -> Head:
        name = self._head_name()
        if name not in HEADS:
            raise Error(f"unknown kind of scores {name!r}", hint=suggest(name, ["auto", *HEADS]))
        if self.output.meaning == "indices":
            return ClassIndex(name)
        head: Head = import_object(HEADS[name])(name)
        return head

    @cached_property
    def labels(self) -> Labels:
        if (names := self._unaligned_labels()) is None:
            return labels.INDICES
        if names.guessed:
            note("the labels are a guess (ImageNet's, from the class count); choose with --labels")
        spare_last = self._graph.format == "mindir"
        return labels.aligned(names, self.output.classes, self._options.label_offset, spare_last)

    def _head_name(self) -> str:
        if self._options.scores != "auto":
            return self._options.scores
        declared = discovery.discover("scores", discovery.SCORE_READERS, self.bundle) or "auto"
        # A multi-label configuration says what logits need, not that the graph gives logits.
        applies = stored.value(self._graph, "scores") or self.output.meaning == "logits"
        if declared != "auto" and applies:
            return declared
        if self.output.meaning not in ("logits", "log-probabilities"):
            return "raw"
        return "sigmoid" if self.output.classes == 1 else "softmax"

    def _unaligned_labels(self) -> Labels | None:
        option, keys = self._options.labels, self.output.keys
        if isinstance(option, str | os.PathLike):
            return read_labels(Path(option), self._options.encoding)
        if option is not None:
            return labels_from(list(option), "the list given")
        if keys and keys != tuple(range(len(keys))):
            return labels_from(keys, "the model's ZipMap")
        if declared := discovery.discover("labels", discovery.LABEL_READERS, self.bundle):
            return declared
        if self.output.classes in (labels.IMAGENET_CLASSES, labels.IMAGENET_CLASSES + 1):
            return labels.imagenet("ImageNet-1k, by the number of classes", guessed=True)
        return None

    def _run_on_noise(self) -> list[Array]:
        # Always on the CPU, so that no decision depends on the device.
        size = self.input.batch or 1
        with Model.build(self._graph, Context("cpu", threads=1)) as model:
            return model.predict([self.preprocessor.stack(self.preprocessor.noise(size), size)])
