"""Parsing ONNX files, and listing the nodes and tensors in one."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from infer_cli.errors import ModelError
from infer_cli.formats.external_data import read_span, weights_file

_LARGEST_MESSAGE = 2**31 - 1  # Protobuf's limit.


class Span(NamedTuple):
    """Where an external tensor's bytes are."""

    location: str
    offset: int
    length: int


def read_structure(source: Path | bytes, name: str) -> onnx.ModelProto:
    """Parse a model, leaving any external weights where they are.

    In the result, the domain of the standard operators is always the empty string.
    """
    model = onnx.ModelProto()
    try:
        if isinstance(source, Path) and source.stat().st_size > _LARGEST_MESSAGE:
            raise DecodeError
        model.ParseFromString(source.read_bytes() if isinstance(source, Path) else source)
        if not model.graph.output or not model.opset_import:
            raise DecodeError
    except (DecodeError, UnicodeDecodeError):
        message = f"{name} is not an ONNX or MindIR model, or it is cut off or damaged"
        raise ModelError(message, hint="download or export it again") from None
    _shorten_standard_domain(model)
    return model


def _shorten_standard_domain(model: onnx.ModelProto) -> None:
    """Spell the domain `ai.onnx` as the empty string, which is all that ONNX's own tools know."""
    users: list[onnx.NodeProto | onnx.FunctionProto] = [*nodes(model), *model.functions]
    for user in users:
        if user.domain == "ai.onnx":
            user.domain = ""
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        standard = [entry for entry in imports if entry.domain in ("", "ai.onnx")]
        for entry in standard:
            if entry.domain:
                entry.domain = ""
        for entry in standard[:-1]:  # Of two imports, onnxruntime takes the later one.
            imports.remove(entry)


def read_whole(source: Path | bytes) -> onnx.ModelProto:
    """Parse a model and bring its weights in. Unlike onnx.load, this follows symlinks."""
    model = read_structure(source, str(source) if isinstance(source, Path) else "the model")
    for tensor, span in external_tensors(model):
        if not isinstance(source, Path):
            raise ModelError("a model in memory cannot have external weights")
        tensor.raw_data = read_span(weights_file(source, span.location), span.offset, span.length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model


def nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Yield every node, those of subgraphs and functions too."""
    pending = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    for node in pending:
        yield node
        pending += (inner for graph in subgraphs(node) for inner in graph.node)


def tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Yield every tensor, wherever the format allows one."""
    graphs = [model.graph]
    sparse: list[onnx.SparseTensorProto] = []
    for node in nodes(model):
        graphs += subgraphs(node)
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            is_single = attribute.HasField("sparse_tensor")
            sparse += [attribute.sparse_tensor] if is_single else attribute.sparse_tensors
    for graph in graphs:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def external_tensors(model: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, Span]]:
    for tensor in tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
            offset, length = entries.get("offset") or "0", entries.get("length")
            if not offset.isdecimal() or not (length or "0").isdecimal():
                raise ModelError(f"the model is damaged: {text(tensor.name)} is at {entries}")
            size = int(length) if length else byte_count(tensor)
            yield tensor, Span(entries.get("location", ""), int(offset), size)


def dtype(code: int) -> np.dtype[Any]:
    """Return NumPy's type for one of ONNX's, or `object` if that is not a type of tensor."""
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        return np.dtype(object)


def byte_count(tensor: onnx.TensorProto) -> int:
    count, kind = math.prod(tensor.dims), dtype(tensor.data_type)
    is_packed = "int4" in kind.name or "float4" in kind.name
    return (count + 1) // 2 if is_packed else count * kind.itemsize


def text(value: str | bytes) -> str:
    """Return a string field as text. Protobuf gives bytes for one that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]
