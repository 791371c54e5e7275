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
from infer_cli.formats.mindir.detach import TO_WEIGHTS, detached
from infer_cli.formats.mindir.schema import GraphProto, ModelProto
from infer_cli.formats.mindir.values import Damaged, text
from infer_cli.support.arrays import Array

CALL = "(call)"
"""The operator of a node that calls its first input."""


class Declared(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape | None


@dataclass
class Node:
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]
    layer: str
    recorded: Declared | None
    """What MindSpore worked out for the result, when that is one tensor."""


@dataclass
class Function:
    name: str
    inputs: dict[str, Declared | None]
    nodes: list[Node]
    output: str


def damaged(path: Path, reason: object) -> ModelError:
    return ModelError(f"{path} is cut off or damaged: {reason}", hint="copy or export it again")


class MindIR:
    def __init__(self, path: Path, key: bytes | None = None) -> None:
        self.path = path
        self._key = key
        self._mapped = memoryview(b"")
        self._plain: dict[Path, bytes | None] = {}
        self._model = self._parse(ModelProto, path)
        if not self._model.HasField("graph"):
            raise damaged(path, "it has no graph")
        if self._model.HasField("little_endian") and not self._model.little_endian:
            raise ModelError(f"{path} is from a big-endian machine, which is not supported")
        self.release = text(self._model.model_version)

    def _parse(self, kind: Any, path: Path) -> Any:
        with open(path, "rb") as file:  # Mapped, so that the weights need never be copied.
            size = path.stat().st_size
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b"")
        if decryption.is_encrypted(bytes(data[:4])):
            for plain in decryption.decryptions(bytes(data), self._key, path):
                with suppress(DecodeError):
                    message = kind.FromString(plain)
                    if message.parameter if kind is GraphProto else message.HasField("graph"):
                        return message
            raise decryption.wrong_key(path)
        try:
            if kind is not ModelProto:
                return kind.FromString(data)
            self._mapped = data
            return kind.FromString(detached(data, 0, len(data), TO_WEIGHTS))
        except DecodeError:
            raise damaged(path, "it does not parse as MindIR") from None

    @cached_property
    def functions(self) -> list[Function]:
        """The main graph, then those that it can call."""
        try:
            table = {
                text(entry.name): (text(entry.op_type), self._attributes(entry))
                for entry in self._model.primitives
            }
            return [self._function(g, table) for g in (self._model.graph, *self._model.functions)]
        except Damaged as error:
            raise damaged(self.path, error) from None

    def locations(self) -> list[str]:
        """Where the weights are, if not in this file."""
        parameters = self._model.graph.parameter
        if not parameters:
            known = {
                name for function in self.functions for name in (function.name, *function.inputs)
            }
            nodes = [node for function in self.functions for node in function.nodes]
            known.update(node.output for node in nodes)
            if any(name not in known for node in nodes for name in node.inputs):
                return [split.UNLISTED]
        return sorted({text(p.external_data.location) for p in parameters if _is_external(p)})

    def take_weights(self) -> dict[str, Array]:
        """Every parameter by name. The parsed file is then let go, so it is not held twice."""
        _ = self.functions, self.preprocessing
        try:
            weights = {text(p.name): values.array(p, self._data(p)) for p in self._parameters()}
        except Damaged as error:
            raise damaged(self.path, error) from None
        self._model = None
        return weights

    @cached_property
    def preprocessing(self) -> list[dict[str, Any]]:
        """The dataset's maps, if the export embedded them."""
        keys = ("input_columns", "output_columns", "operations")
        try:
            return [
                {key: json.loads(getattr(entry, key) or "[]") for key in keys}
                for entry in self._model.preprocessor.op
            ]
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
        where, name = parameter.external_data, text(parameter.name)
        if where.offset < 0 or where.length != values.byte_count(parameter):
            raise Damaged(f"the tensor {name} does not fit its {where.length:,} bytes")
        path = weights_file(self.path, text(where.location))
        if plain := self._decrypted_variables(path):
            return plain[where.offset : where.offset + where.length]
        return read_span(path, where.offset, where.length)

    def _decrypted_variables(self, path: Path) -> bytes | None:
        if path not in self._plain:
            with open(path, "rb") as file:
                locked = decryption.is_encrypted(file.read(4))
            found = decryption.decryptions(path.read_bytes(), self._key, path) if locked else None
            self._plain[path] = next(found, b"") if found else None
            if self._plain[path] == b"":
                raise decryption.wrong_key(path)
        return self._plain[path]

    def _function(self, graph: Any, table: dict[str, tuple[str, dict[str, Any]]]) -> Function:
        if len(graph.output) != 1 or any(len(node.output) != 1 for node in graph.node):
            raise Damaged("a graph or a node does not have exactly one output")
        nodes = []
        for node in graph.node:
            operator, inputs = text(node.op_type), [text(name) for name in node.input]
            attributes = self._attributes(node)
            if operator.startswith("REF::"):
                if (target := operator.removeprefix("REF::")) in table:
                    operator, attributes = table[target][0], table[target][1] | attributes
                else:
                    operator, inputs = CALL, [target, *inputs]
            output, layer = text(node.output[0]), text(node.domain)
            nodes.append(Node(operator, inputs, output, attributes, layer, _recorded(node)))
        declared = {
            text(value.name): _declared(value.tensor or value.attr_info.tensors)
            for value in graph.input
        }
        return Function(text(graph.name), declared, nodes, text(graph.output[0].name))

    @staticmethod
    def _attributes(owner: Any) -> dict[str, Any]:
        return {text(a.name): values.attribute(a) for a in owner.attribute if not _is_record(a)}


def _is_external(parameter: Any) -> bool:
    return bool(parameter.HasField("external_data") and not parameter.raw_data)


def _is_record(attribute: Any) -> bool:
    """Whether an attribute records the node's result, and is not an argument."""
    if attribute.ref_attr_name.startswith(b"shape:") or not attribute.name:
        return True
    return bool(attribute.name == b"shape" and not _is_shape_argument(attribute))


def _is_shape_argument(attribute: Any) -> bool:
    """BroadcastTo has an argument of that name, which is a tuple of plain numbers."""
    leaves = attribute.values or [attribute]
    return all(leaf.ints and not leaf.tensors for leaf in leaves)


def _recorded(node: Any) -> Declared | None:
    for attribute in node.attribute:
        if _is_record(attribute) and b"[" not in attribute.ref_attr_name:
            return _declared(attribute.tensors)
    return None


def _declared(tensors: Any) -> Declared | None:
    if len(tensors) != 1:
        return None
    return Declared(values.data_type(tensors[0].data_type), values.shape(tensors[0]))
