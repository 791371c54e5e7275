"""Saving a graph as plain ONNX that carries its own recipe and labels."""

import math
from dataclasses import replace
from pathlib import Path

import onnx

from infer_cli.errors import ModelError
from infer_cli.formats import onnx_file
from infer_cli.formats.draft import append_external
from infer_cli.formats.external_data import LARGEST_SINGLE_FILE
from infer_cli.formats.graph import Graph
from infer_cli.formats.tape import IR_VERSION
from infer_cli.spec.families import stored
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve
from infer_cli.spec.spec import Spec
from infer_cli.support import files
from infer_cli.support.notes import note


def weights_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def export(options: ModelOptions, path: Path) -> None:
    """Save the model. One that is no classifier is saved too, without a recipe or labels."""
    graph = options.graph
    try:
        spec = resolve(options)
    except ModelError as error:
        plain = ModelOptions(options.model, options.key_file, arch=options.arch)
        if options != replace(plain, scores=options.scores):
            raise
        note(f"no recipe or labels are stored: {error}")
        return _save(graph, {}, path)
    is_edited = options.has_words or options.groups is not None
    return _save(spec.graph if is_edited else graph, stored.to_metadata(spec), path)


def save(spec: Spec, path: Path) -> None:
    """Save a classifier, so that the file alone resolves to it again."""
    _save(spec.graph, stored.to_metadata(spec), path)


def _save(graph: Graph, metadata: dict[str, str], path: Path) -> None:
    model = graph.to_onnx()
    needed = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = min(model.ir_version, max(IR_VERSION, needed))
    onnx.helper.set_model_props(model, stored.other_metadata(graph) | metadata)
    with files.replacing(path) as file:
        if graph.summary["weight_bytes"] <= LARGEST_SINGLE_FILE:
            file.write(model.SerializeToString())
            return
        with files.replacing(weights_path(path)) as weights:
            for tensor in onnx_file.tensors(model):
                if tensor.HasField("raw_data") and math.prod(tensor.dims) > 256:
                    append_external(tensor, tensor.raw_data, weights, weights_path(path).name)
                    tensor.ClearField("raw_data")
            file.write(model.SerializeToString())
    note(f"the weights are over 2 GB, so they are in {weights_path(path)}; keep the two together")
