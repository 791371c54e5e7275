"""The parts of a Spec. For each, the user's option wins, then the model's own, then a guess."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.errors import Error, suggest
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec import labels
from infer_cli.spec.class_output import ClassOutput, find_output
from infer_cli.spec.families import discovery, stored, tflite
from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.guess import comes_from_mindspore
from infer_cli.spec.heads import HEADS
from infer_cli.spec.heads.head import ClassIndex, Head
from infer_cli.spec.image_input import find_input
from infer_cli.spec.inference_mode import note_training_mode
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.files import labels_from, read_labels
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.spec.recipes import resolve_recipe
from infer_cli.spec.spec import ModelReference, Spec
from infer_cli.support.arrays import Array
from infer_cli.support.importing import import_object
from infer_cli.support.notes import note


class Resolver:
    """Works out each part on first use, so `inspect` can show some parts though others fail."""

    def __init__(self, options: ModelOptions) -> None:
        self._options, self.model = options, ModelReference(options.graph, options.key)
        self._graph, self._first_run = self.model.load(), options.first_run or {}
        note_training_mode(options.graph)
        self.input = find_input(self._graph)
        self.bundle = ModelBundle(self._graph, self.input, options.encoding)

    def spec(self) -> Spec:
        return Spec(
            model=self.model,
            input=self.input,
            output=self.output,  # A model that is no classifier is refused before any guess.
            recipe=self.preprocessor.recipe,
            labels=self.labels,
            head=self.head,
            sidecar_files=frozenset(self.bundle.files_read),
            min_score=stored.number(self._graph, "min_score"),
        )

    @cached_property
    def preprocessor(self) -> Preprocessor:
        options = self._options
        recipe = resolve_recipe(self.bundle, options.recipe)
        if self._first_run and options.recipe is None:
            steps = Recipe.from_tables(self._first_run["recipe"], "the first run").steps
            self._note_if_changed("recipe", steps, recipe.steps)
            recipe = replace(recipe, steps=steps)
        recipe = recipe.with_decode(
            exact=options.exact or None,
            background=options.background,
            max_pixels=options.max_pixels,
            max_bytes=options.max_bytes,
        )
        return Preprocessor(self.input, recipe)

    @cached_property
    def output(self) -> ClassOutput:
        if self.head.name == "raw" and self._found_output.quantization:
            return replace(self._found_output, meaning="integers", quantization=None)
        return self._found_output

    @cached_property
    def head(self) -> Head:
        name = self._head_name()
        if self._first_run and self._options.scores == "auto":
            self._note_if_changed("scores", self._first_run["scores"], name)
            name = self._first_run["scores"]
        if name not in HEADS:
            raise Error(f"unknown kind of scores {name!r}", hint=suggest(name, ["auto", *HEADS]))
        if self._found_output.meaning == "indices":
            return ClassIndex(name)
        head: Head = import_object(HEADS[name])(name)
        return head

    @cached_property
    def labels(self) -> Labels:
        if (names := self._unaligned_labels()) is None:
            return labels.INDICES
        if names.guessed:
            note("the labels are a guess (ImageNet's, from the class count); choose with --labels")
        count, offset = self.output.classes, self._options.label_offset
        if count == 1 and self.output.meaning != "indices" and offset is None:
            count = min(2, len(names.names))  # Two labels name the two sides of one output.
        return labels.aligned(names, count, offset, spare_last=comes_from_mindspore(self._graph))

    @cached_property
    def _found_output(self) -> ClassOutput:
        name = self._options.output_name or stored.value(self._graph, "output_name")
        name = name or self._first_run.get("output_name")
        probe = cache(self._run_on_noise)
        return find_output(self._graph, self.input, name, probe, self._label_count)

    def _head_name(self) -> str:
        if self._options.scores != "auto":
            return self._options.scores
        output = self._found_output
        declared = discovery.discover("scores", discovery.SCORE_READERS, self.bundle) or "auto"
        # A multi-label configuration says what logits need, not that the graph gives logits.
        applies = stored.value(self._graph, "scores") or output.meaning == "logits"
        if declared != "auto" and applies:
            return declared
        if output.meaning not in ("logits", "log-probabilities"):
            return "dequantized" if output.quantization else "raw"
        return "sigmoid" if output.classes == 1 else "softmax"

    def _unaligned_labels(self) -> Labels | None:
        keys = self.output.keys
        if self._options.labels is None and keys and keys != tuple(range(len(keys))):
            return labels_from(keys, "the model's ZipMap")
        if self._options.labels is None and (
            embedded := tflite.labels_of_output(self._graph, self.output.position)
        ):
            return embedded
        if self._given_labels:
            return self._given_labels
        if self.output.classes in (labels.IMAGENET_CLASSES, labels.IMAGENET_CLASSES + 1):
            return labels.imagenet("ImageNet-1k, by the number of classes", guessed=True)
        return None

    @cached_property
    def _given_labels(self) -> Labels | None:
        """The labels that the user or the model gives, whichever output they are for."""
        option = self._options.labels
        if isinstance(option, str | os.PathLike):
            return read_labels(Path(option), self._options.encoding)
        if option is not None:
            return labels_from(list(option), "the list given")
        return discovery.discover("labels", discovery.LABEL_READERS, self.bundle)

    def _label_count(self) -> int | None:
        with suppress(Error):  # It is raised again when the labels themselves are wanted.
            if given := self._given_labels:
                return len(given.names) + (self._options.label_offset or 0)
        return None

    @staticmethod
    def _note_if_changed(part: str, before: object, now: object) -> None:
        if before != now:
            kept = f"the job keeps the {part} that an earlier release began it with"
            note(f"{kept}; this release chooses otherwise, and --overwrite starts again with that")

    def _run_on_noise(self) -> list[Array]:
        # Always on the CPU, so that no decision depends on the device.
        size = self.input.batch or 1
        with Model.build(self._graph, Context("cpu", threads=1)) as model:
            return model.predict([self.preprocessor.stack(self.preprocessor.noise(size), size)])
