"""`Spec`: everything that decides a classifier's answers. `resolve.py` makes one."""

import os
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from infer_cli.errors import ModelError
from infer_cli.formats.graph import Graph
from infer_cli.models.loading import load, load_backbone
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec.class_output import ClassOutput
from infer_cli.spec.heads.head import Head
from infer_cli.spec.image_input import ImageInput
from infer_cli.spec.inference_mode import in_inference_mode
from infer_cli.spec.labels import Labels
from infer_cli.spec.preprocessor import Preprocessor
from infer_cli.support import cache

if TYPE_CHECKING:
    from infer_cli.formats.edits import Edit


class ModelReference:
    """A graph that pickles as its name and edits. Another process loads it again on first use."""

    def __init__(self, graph: Graph, key: bytes | None) -> None:
        is_local = graph.files and os.path.exists(graph.name)
        self._name = os.path.abspath(graph.name) if is_local else graph.name
        self._files_digest, self._key = graph.digest, key
        self.digest = graph.digest  # What tells this model from others, its edits included.
        self._arch, self._is_backbone = graph.arch, graph.is_backbone
        self._edits: tuple[Edit, ...] = ()
        self._original: Graph | None = in_inference_mode(graph)
        self._graph: Graph | None = None

    def edited(self, *edits: "Edit", identity: str | None = None) -> "ModelReference":
        """Return a reference to the graph with more edits.

        `identity` stands for the edits in the digest, if their numbers vary between machines.
        """
        other = copy(self)  # As in pickling, this leaves out the graphs.
        other._original, other._edits = self._original, self._edits + edits
        other.digest = cache.digest(self.digest, identity or "".join(e.digest for e in edits))
        return other

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_original": None, "_graph": None}

    def load(self) -> Graph:
        if self._original is None:
            read = load_backbone if self._is_backbone else load
            graph = read(self._name, key=self._key, arch=self._arch)
            if graph.digest != self._files_digest:
                raise ModelError(f"{self._name} is another model there")
            self._original = in_inference_mode(graph)
        if not self._edits:
            return self._original
        from infer_cli.formats.edits import edited

        self._graph = self._graph or edited(self._original, self._edits)
        return self._graph


@dataclass(frozen=True)
class Spec:
    """A resolved classifier. It can be pickled, so another process builds the very same one."""

    model: ModelReference
    input: ImageInput
    recipe: Recipe
    output: ClassOutput
    labels: Labels = field(repr=False)
    head: Head
    sidecar_files: frozenset[Path]
    """The files beside the model that were read for its recipe and labels."""
    min_score: float | None = None
    """Under this score an answer is unsure, unless `--min-score` says otherwise."""
    is_one_off: bool = False
    """Whether the graph is made for this job, so that no later one may gain by tuning it."""

    @property
    def graph(self) -> Graph:
        return self.model.load()

    @property
    def classes(self) -> int | None:
        """How many classes there are. With a threshold, one output makes two."""
        return 2 if self.output.classes == 1 and self.threshold is not None else self.output.classes

    @property
    def threshold(self) -> float | None:
        return self.head.threshold

    @property
    def is_multi_label(self) -> bool:
        return self.head.is_multi_label

    @property
    def gives_lone_score(self) -> bool:
        """Whether the model has one output, and no threshold to make two classes of it."""
        return self.classes == 1 and self.output.meaning != "indices"

    @property
    def gives_probabilities(self) -> bool:
        return self.head.gives_probabilities or self.output.meaning == "probabilities"

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return Preprocessor(self.input, self.recipe)

    @property
    def files(self) -> list[Path]:
        """The model's own files, the main one first, and then the sidecar files."""
        return [*self.graph.files, *self.sidecar_files]
