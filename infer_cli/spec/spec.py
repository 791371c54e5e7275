"""`Spec`: everything that decides a classifier's answers. `resolver.py` makes one."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from infer_cli.errors import ModelError
from infer_cli.formats.graph import Graph
from infer_cli.models.loading import load
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec.class_output import ClassOutput
from infer_cli.spec.heads.head import Head
from infer_cli.spec.image_input import ImageInput
from infer_cli.spec.inference_mode import in_inference_mode
from infer_cli.spec.labels import Labels
from infer_cli.spec.preprocessor import Preprocessor


class ModelReference:
    """A graph that pickles as its name and digest. Another process loads it again on first use."""

    def __init__(self, graph: Graph, key: bytes | None) -> None:
        is_local = graph.files and os.path.exists(graph.name)
        self._name = os.path.abspath(graph.name) if is_local else graph.name
        self.digest, self._key = graph.digest, key  # The digest is that of the model's files.
        self._arch = graph.arch
        self._graph: Graph | None = in_inference_mode(graph)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_graph": None}

    def load(self) -> Graph:
        if self._graph is None:
            graph = load(self._name, key=self._key, arch=self._arch)
            if graph.digest != self.digest:
                raise ModelError(f"{self._name} is another model there")
            self._graph = in_inference_mode(graph)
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

    @property
    def graph(self) -> Graph:
        return self.model.load()

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return Preprocessor(self.input, self.recipe)

    @property
    def files(self) -> list[Path]:
        """The model's own files, the main one first, and then the sidecar files."""
        return [*self.graph.files, *self.sidecar_files]
