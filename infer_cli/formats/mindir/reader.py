"""Parsing a MindIR file into one form, whichever layout and release it is from."""

import json
import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from infer_cli.errors import ModelError
from infer_cli.formats.external_data import read_span, weights_file
from infer_cli.formats.graph import Shape
from infer_cli.formats.mindir import decryption, split, values
from infer_cli.formats.mindir.detach import TO_WEIGHTS, detach_weights
from infer_cli.formats.mindir.schema import GraphProto, ModelProto
from infer_cli.formats.mindir.values import DamagedFile, text
from infer_cli.support.arrays import Array

CALL = "(call)"  # The operator of a node that calls its first input.


class TensorType(NamedTuple):
    """A type and shape as the file declares them."""

    dtype: np.dtype[Any]
    shape: Shape | None


@dataclass
class MindNode:
    """One node of a MindIR graph. Its inputs and its output are names."""

    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]
    layer: str
    recorded: TensorType | None  # What MindSpore inferred for the result, if that is one tensor.


@dataclass
class MindGraph:
    """The main graph of a file, or a graph that another one calls."""

    name: str
    inputs: dict[str, TensorType | None]
    nodes: list[MindNode]
    output: str


def damaged(path: Path, reason: object) -> ModelError:
    return ModelError(f"{path} is cut off or damaged: {reason}", hint="copy or export it again")


class MindIR:
    """A parsed MindIR file. `key` decrypts it, and its weight files, if they are encrypted."""

    def __init__(self, path: Path, key: bytes | None = None) -> None:
        self.path = path
        self._key = key
        self._mapped = memoryview(b"")
        self._decrypted: dict[Path, bytes | None] = {}
        self._model = self._parse(ModelProto, path)
        if not self._model.HasField("graph"):
            raise damaged(path, "it has no graph")
        if self._model.HasField("little_endian") and not self._model.little_endian:
            raise ModelError(f"{path} is from a big-endian machine, which is not supported")
        self.release = text(self._model.model_version)

    def _parse(self, message_type: Any, path: Path) -> Any:
        with open(path, "rb") as file:  # Mapped, so that the weights need never be copied.
            size = path.stat().st_size
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b"")
        if decryption.is_encrypted(bytes(data[:4])):
            for plain in decryption.decryptions(bytes(data), self._key, path):
                with suppress(DecodeError):
                    message = message_type.FromString(plain)
                    is_weights = message_type is GraphProto
                    if message.parameter if is_weights else message.HasField("graph"):
                        return message
            raise decryption.wrong_key(path)
        try:
            if message_type is not ModelProto:
                return message_type.FromString(data)
            self._mapped = data
            return message_type.FromString(detach_weights(data, 0, len(data), TO_WEIGHTS))
        except DecodeError:
            raise damaged(path, "it does not parse as MindIR") from None

    @cached_property
    def functions(self) -> list[MindGraph]:
        """The main graph, then those that it can call."""
        try:
            graphs = self._model.graph, *self._model.functions
            primitives = {
                text(entry.name): (text(entry.op_type), _attributes(entry))
                for entry in self._model.primitives
            }
            return [_read_graph(graph, primitives) for graph in graphs]
        except DamagedFile as error:
            raise damaged(self.path, error) from None

    @cached_property
    def nodes(self) -> list[MindNode]:
        return [node for function in self.functions for node in function.nodes]

    def locations(self) -> list[str]:
        """Return the other files that hold weights, or [UNLISTED] if those are not named."""
        parameters = self._model.graph.parameter
        if not parameters:
            defined = {name for graph in self.functions for name in (graph.name, *graph.inputs)}
            defined.update(node.output for node in self.nodes)
            if any(name not in defined for node in self.nodes for name in node.inputs):
                return [split.UNLISTED]
        return sorted({text(p.external_data.location) for p in parameters if _is_external(p)})

    def take_weights(self) -> dict[str, Array]:
        """Return every parameter by name, and drop the parsed file so that none is held twice."""
        _ = self.functions, self.preprocessing  # These cannot be read afterwards.
        try:
            weights = {text(p.name): values.array(p, self._data(p)) for p in self._parameters()}
        except DamagedFile as error:
            raise damaged(self.path, error) from None
        self._model = None
        return weights

    @cached_property
    def preprocessing(self) -> list[dict[str, Any]]:
        """The dataset's `map` operations, if the export embedded them."""
        keys = ("input_columns", "output_columns", "operations")
        maps = self._model.preprocessor.op
        try:
            return [{key: json.loads(getattr(op, key) or "[]") for key in keys} for op in maps]
        except (ValueError, RecursionError):
            raise damaged(self.path, "its embedded preprocessing is not JSON") from None

    def _parameters(self) -> Iterator[Any]:
        for graph in (self._model.graph, *self._model.functions):
            yield from graph.parameter
        if self.locations() == [split.UNLISTED]:
            for path in split.variable_files(self.path, [split.UNLISTED]):
                yield from self._parse(GraphProto, path).parameter

    def _data(self, parameter: Any) -> bytes | memoryview:
        if len(parameter.span) == 2:
            return self._mapped[parameter.span[0] : parameter.span[1]]
        if not _is_external(parameter):
            return parameter.raw_data  # type: ignore[no-any-return]
        external, name = parameter.external_data, text(parameter.name)
        if external.offset < 0 or external.length != values.byte_count(parameter):
            raise DamagedFile(f"the tensor {name} does not fit its {external.length:,} bytes")
        path = weights_file(self.path, text(external.location))
        if path not in self._decrypted:
            self._decrypted[path] = self._decrypt_weights(path)
        if plain := self._decrypted[path]:
            return plain[external.offset : external.offset + external.length]
        return read_span(path, external.offset, external.length)

    def _decrypt_weights(self, path: Path) -> bytes | None:
        """Return the decrypted content of a weights file, or None if the file is not encrypted."""
        with open(path, "rb") as file:
            if not decryption.is_encrypted(file.read(4)):
                return None
        if plain := next(decryption.decryptions(path.read_bytes(), self._key, path), None):
            return plain
        raise decryption.wrong_key(path)


def _read_graph(graph: Any, primitives: dict[str, tuple[str, dict[str, Any]]]) -> MindGraph:
    """Read one graph. Newer files keep each operator and its attributes once, in `primitives`."""
    if len(graph.output) != 1 or any(len(node.output) != 1 for node in graph.node):
        raise DamagedFile("a graph or a node does not have exactly one output")
    nodes = []
    for node in graph.node:
        operator, inputs = text(node.op_type), [text(name) for name in node.input]
        attributes = _attributes(node)
        if operator.startswith("REF::"):
            if (target := operator.removeprefix("REF::")) in primitives:
                operator, attributes = primitives[target][0], primitives[target][1] | attributes
            else:
                operator, inputs = CALL, [target, *inputs]
        output, layer = text(node.output[0]), text(node.domain)
        nodes.append(MindNode(operator, inputs, output, attributes, layer, _result_type(node)))
    types = {text(x.name): _tensor_type(x.tensor or x.attr_info.tensors) for x in graph.input}
    return MindGraph(text(graph.name), types, nodes, text(graph.output[0].name))


def _attributes(owner: Any) -> dict[str, Any]:
    return {text(a.name): values.attribute(a) for a in owner.attribute if not _is_result_type(a)}


def _is_external(parameter: Any) -> bool:
    return bool(parameter.HasField("external_data") and not parameter.raw_data)


def _is_result_type(attribute: Any) -> bool:
    """Return whether an attribute records the node's result, and is not an argument."""
    if attribute.ref_attr_name.startswith(b"shape:") or not attribute.name:
        return True
    # BroadcastTo has an argument named `shape` too, which is a tuple of plain numbers.
    leaves = attribute.values or [attribute]
    return attribute.name == b"shape" and not all(x.ints and not x.tensors for x in leaves)


def _result_type(node: Any) -> TensorType | None:
    singles = (a for a in node.attribute if _is_result_type(a) and b"[" not in a.ref_attr_name)
    return next((_tensor_type(attribute.tensors) for attribute in singles), None)


def _tensor_type(tensors: Any) -> TensorType | None:
    if len(tensors) != 1:
        return None
    dims = tensors[0].dims  # -1 is a dynamic size, and -2 a dynamic rank.
    shape = None if -2 in dims else tuple(n if n >= 0 else None for n in dims)
    return TensorType(values.data_type(tensors[0].data_type), shape)
