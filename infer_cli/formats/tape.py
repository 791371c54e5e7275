"""A small builder of ONNX graphs that knows each value's type and shape as it goes."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import NodeProto, helper, numpy_helper

from infer_cli.formats.graph import Shape
from infer_cli.formats.rewriting import needed
from infer_cli.support.arrays import Array

# Pinned: onnx stamps its own newest versions, which the installed runtime may not read yet.
OPSET = 20
IR_VERSION = 9
OPSET_IMPORTS = [helper.make_opsetid("", OPSET)]

_MOST_ELEMENTS = 1 << 30
_schema = cache(onnx.defs.get_schema)


class InvalidGraph(Exception):
    """A node cannot be built as asked. The converter catches this and names the layer."""


@dataclass(eq=False)
class Value:
    """A tensor of the graph. `shape` is None if even its rank is unknown."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape | None
    constant: Array | None = None
    epsilon: float = 0.0
    """For a normalisation's result, its epsilon before protobuf rounded that to float32."""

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


def declared(values: Mapping[str, Value]) -> list[onnx.ValueInfoProto]:
    return [helper.make_value_info(name, value.type_proto()) for name, value in values.items()]


def type_code(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


@dataclass
class Tape:
    """The nodes of a graph, in the order in which a converter adds them."""

    nodes: list[NodeProto] = field(default_factory=list)
    layer: str = ""  # The name given to the nodes being added.
    values: dict[str, Value] = field(default_factory=dict)
    """The nodes' inputs and outputs by name. The weights are here, and not in the nodes."""
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def branch(self) -> Self:
        """Return a tape for a subgraph, which may use this tape's values."""
        return type(self)([], self.layer, self.values, self._numbers)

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
        """Add a node with `count` results. Attributes that are None are left out."""
        like = next((x.dtype for x in inputs if isinstance(x, Value) and x.dtype != bool), None)
        values = [
            x
            if x is None or isinstance(x, Value)
            else self.constant(x, None if isinstance(x, np.ndarray) else like)
            for x in inputs
        ]
        names = [f"v{next(self._numbers)}" for _ in range(count)]
        try:
            node = helper.make_node(operator, self.record(values), names, **attributes)
            types = _infer_types(node, [x for x in values if x])
        except Exception as error:  # onnx raises its own errors, and whatever C++ ones turn into.
            shown = ", ".join(f"{x.dtype} {x.shape}" for x in values if x)
            raise InvalidGraph(f"{operator} cannot take {shown}: {error}") from error
        outputs = [_result(operator, name, tensor) for name, tensor in zip(names, types)]
        outputs[0].epsilon = attributes.get("epsilon", 0.0)
        self.record(outputs)
        node.name = self.layer
        self.nodes.append(node)
        return outputs

    def subgraph(self, outputs: list[Value]) -> onnx.GraphProto:
        """Return the nodes that `outputs` need as a graph without inputs, such as an If takes."""
        nodes = needed(self.nodes, [x.name for x in outputs])
        return helper.make_graph(nodes, "main", [], declared({x.name: x for x in outputs}))

    def add_if(self, condition: Value, outputs: list[Value], **branches: Any) -> None:
        """Add an If node, whose `outputs` the caller has made with `value`."""
        names = self.record([condition]), self.record(outputs)
        self.nodes.append(helper.make_node("If", *names, self.layer, **branches))

    def record(self, values: Iterable[Value | None]) -> list[str]:
        """Keep the values that a node refers to, and return their names, with "" for None."""
        return [self.values.setdefault(x.name, x).name if x else "" for x in values]

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        if x.dtype == dtype:
            return x
        if x.constant is not None:
            with np.errstate(all="ignore"):
                return self.constant(x.constant.astype(dtype))
        return self.op("Cast", x, to=type_code(dtype))

    def reshape(self, x: Value, *shape: int) -> Value:
        """Reshape as ONNX does: 0 keeps a dimension, and -1 takes the rest."""
        if x.constant is not None and 0 not in shape:
            return self.constant(x.constant.reshape(shape))
        return self.op("Reshape", x, ints(*shape))


def _infer_types(node: NodeProto, inputs: list[Value]) -> list[onnx.TypeProto]:
    """Have onnx check a node, and return the types of its results."""
    arrays = {x.name: x.constant for x in inputs if x.constant is not None}
    small = {name: numpy_helper.from_array(x) for name, x in arrays.items() if x.size <= 64}
    input_types = {"": onnx.TypeProto()} | {x.name: x.type_proto() for x in inputs}
    types = onnx.shape_inference.infer_node_outputs(
        _schema(node.op_type, OPSET), node, input_types, small, None, OPSET_IMPORTS, IR_VERSION
    )
    return [types[name] for name in node.output]


def _result(operator: str, name: str, inferred: onnx.TypeProto) -> Value:
    """Return the value of an inferred type, unless its shape is negative or absurdly large."""
    tensor = inferred.tensor_type
    dims = [d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim]
    known = [size for size in dims if size is not None]
    if min(known, default=0) < 0 or math.prod(known) > _MOST_ELEMENTS:
        raise InvalidGraph(f"{operator} would give the shape {dims}")
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return Value(name, dtype, tuple(dims) if tensor.HasField("shape") else None)
