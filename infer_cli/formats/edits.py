"""Changes to the end of a graph, as plain values, and the cached graph that they make.

They can be pickled, and need onnx only when the cache lacks their result.
"""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache as once
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from infer_cli.errors import ModelError
from infer_cli.formats.caching import ModelFiles, converted_graph, read_summary
from infer_cli.formats.external_data import LARGEST_SINGLE_FILE
from infer_cli.formats.graph import Graph
from infer_cli.support import cache
from infer_cli.support.arrays import Array

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Features:
    """Give one vector for each image, taken from an output or from before its last linear layer."""

    output: str
    before_last_layer: bool

    @property
    def digest(self) -> str:
        return cache.digest(repr(self))

    def apply(self, model: "onnx.ModelProto") -> None:
        from infer_cli.formats.features import end_at_features

        end_at_features(model, self.output, self.before_last_layer)


@dataclass(frozen=True, eq=False)
class CosineLayer:
    """Scale the features to unit length, and give the softmax of a linear layer over them."""

    weights: Array  # Shaped (classes, features).
    bias: Array

    @property
    def digest(self) -> str:
        return cache.digest("cosine", self.weights.tobytes(), self.bias.tobytes())

    def apply(self, model: "onnx.ModelProto") -> None:
        from infer_cli.formats.last_layers import add_cosine_layer

        add_cosine_layer(model, self.weights, self.bias)


@dataclass(frozen=True)
class Sums:
    """Give the sum of each group's probabilities."""

    output: str
    group_of: tuple[int | None, ...]  # For each class. None leaves it out of every group.
    groups: int
    softmax_first: bool = False
    quantization: tuple[float, float] | None = None  # The output's scale and zero point.

    @property
    def digest(self) -> str:
        return cache.digest(repr(self))

    def apply(self, model: "onnx.ModelProto") -> None:
        from infer_cli.formats.last_layers import add_sums

        members = np.zeros((len(self.group_of), self.groups), np.float32)
        for index, group in enumerate(self.group_of):
            if group is not None:
                members[index, group] = 1
        add_sums(model, self.output, members, self.softmax_first, self.quantization)


Edit = Features | CosineLayer | Sums


def edited(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """Return the graph that some edits make. It keeps the original's name, files and place."""
    if not edits:
        return graph
    digest = cache.digest(graph.digest, *(edit.digest for edit in edits))
    conversion = _Editing(graph, edits)
    if graph.secret:
        source = once(conversion.serialized)
        summary = read_summary(source(), graph.name)
        return replace(graph, digest=digest, summary=summary, onnx_source=source)
    new = converted_graph(graph.name, graph.format, ModelFiles(), digest, lambda: conversion)
    return replace(graph, digest=digest, summary=new.summary, onnx_source=new.onnx_source)


@dataclass(frozen=True)
class _Editing:
    graph: Graph
    edits: Sequence[Edit]

    def save(self, path: Path) -> None:
        """Weights that are in the cache are shared. A user's file could change under a link."""
        from infer_cli.formats import onnx_file

        source, names = self.graph.onnx_source(), self.graph.summary["external_files"]
        if not (names and isinstance(source, Path) and cache.is_entry(source.parent)):
            path.write_bytes(self.serialized())
            return
        for name in names:
            try:
                os.link(source.with_name(name), path.with_name(name))
            except OSError:  # They are on different drives, or on one without links.
                shutil.copyfile(source.with_name(name), path.with_name(name))
        path.write_bytes(self._applied_to(onnx_file.read_structure(source, self.graph.name)))

    def serialized(self) -> bytes:
        if self.graph.summary["weight_bytes"] > LARGEST_SINGLE_FILE:
            message = f"{self.graph.name} is over 2 GB, which is too large to give other classes"
            raise ModelError(message, hint="use its checkpoint, with a writable cache")
        return self._applied_to(self.graph.to_onnx())

    def _applied_to(self, model: "onnx.ModelProto") -> bytes:
        for edit in self.edits:
            edit.apply(model)
        return bytes(model.SerializeToString())
