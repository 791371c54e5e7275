"""A small builder of ONNX graphs that knows each value's type and shape as it goes."""

import itertools
import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from infer_cli.formats.graph import Shape
from infer_cli.support.arrays import Array

# Pinned: onnx stamps its own newest versions, which the installed runtime may not read yet.
OPSET = 20
IR_VERSION = 9

_MOST_ELEMENTS = 1 << 30


class InvalidGraph(Exception):
    """A node cannot be built as asked. The caller knows which layer that was, and says so."""


@dataclass(eq=False)
class Value:
    name: str
    dtype: np.dtype[Any]
    shape: Shape | None
    constant: Array | None = None

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise InvalidGraph("the rank of its input is not known")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def type_proto(self) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(type_code(self.dtype), self.shape)


@dataclass(eq=False)
class Node:
    operator: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]
    layer: str


@dataclass
class Branch:
    """The value of an attribute that is a graph."""

    nodes: list[Node]
    outputs: list[Value]


def type_code(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


@dataclass
class Tape:
    nodes: list[Node] = field(default_factory=list)
    layer: str = ""
    """The name given to the nodes being added."""
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def branch(self) -> Self:
        """A tape for a subgraph, which may use this one's values."""
        return type(self)([], self.layer, self._numbers)

    def value(self, dtype: DTypeLike, shape: Shape | None) -> Value:
        return Value(f"v{next(self._numbers)}", np.dtype(dtype), shape)

    def constant(self, data: object, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(data, dtype)
        return Value(f"c{next(self._numbers)}", array.dtype, array.shape, array)

    def op(self, operator: str, *inputs: Value | Array | float | None, **attributes: Any) -> Value:
        """Add a node with one result. A plain number takes the type of the first tensor."""
        return self.ops(operator, 1, *inputs, **attributes)[0]

    def ops(
        self, operator: str, count: int, *inputs: Value | Array | float | None, **attributes: Any
    ) -> list[Value]:
        """Add a node with `count` results."""
        like = next((x.dtype for x in inputs if isinstance(x, Value) and x.dtype != bool), None)
        values = [
            x
            if x is None or isinstance(x, Value)
            else self.constant(x, None if isinstance(x, np.ndarray) else like)
            for x in inputs
        ]
        attributes = {name: value for name, value in attributes.items() if value is not None}
        outputs = [self.value(*found) for found in _infer(operator, count, values, attributes)]
        self.nodes.append(Node(operator, values, outputs, attributes, self.layer))
        return outputs

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        if x.dtype == dtype:
            return x
        if x.constant is not None:
            with np.errstate(all="ignore"):
                return self.constant(x.constant.astype(dtype))
        return self.op("Cast", x, to=type_code(dtype))

    def reshape(self, x: Value, *shape: int) -> Value:
        """As ONNX's Reshape: 0 keeps a dimension, and -1 takes the rest."""
        if x.constant is not None and 0 not in shape:
            return self.constant(x.constant.reshape(shape))
        return self.op("Reshape", x, ints(*shape))


@cache
def _schema(operator: str) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(operator, OPSET)


def _infer(
    operator: str, count: int, inputs: list[Value | None], attributes: dict[str, Any]
) -> list[tuple[np.dtype[Any], Shape | None]]:
    """Have onnx check a node, and work out the types and shapes of its results."""
    names = [f"result{number}" for number in range(count)]
    given = [x for x in inputs if x is not None]
    small = {
        x.name: numpy_helper.from_array(x.constant)
        for x in given
        if x.constant is not None and x.constant.size <= 64
    }
    try:
        node = helper.make_node(
            operator, [x.name if x else "" for x in inputs], names, **attributes
        )
        found = onnx.shape_inference.infer_node_outputs(
            _schema(operator),
            node,
            {"": onnx.TypeProto()} | {x.name: x.type_proto() for x in given},
            small,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        types = [found[name].tensor_type for name in names]
    except Exception as error:  # It raises its own errors, and whatever C++ ones translate to.
        shown = ", ".join(f"{x.dtype} {x.shape}" for x in given)
        raise InvalidGraph(f"{operator} cannot take {shown}: {error}") from error
    results = []
    for tensor in types:
        dims = [d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim]
        known = [size for size in dims if size is not None]
        if min(known, default=0) < 0 or math.prod(known) > _MOST_ELEMENTS:
            raise InvalidGraph(f"{operator} would give the shape {dims}")
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        results.append((dtype, tuple(dims) if tensor.HasField("shape") else None))
    return results
