"""The table of converters, and how a node's inputs and attributes reach one.

A converter is a function that adds the ONNX nodes for one of MindSpore's primitives to the tape.
Its signature mirrors the primitive. Inputs fill the parameters in order, and attributes fill the
rest by name, so one function serves the releases that pass an argument either way. Annotations say
what each argument has to be. A parameter annotated with a NamedTuple stands for that tuple's
fields, and one named `primitive` receives the primitive's name.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

import ml_dtypes
import numpy as np

from infer_cli.formats.mindir.builder import Builder, Size, Unconverted, static_size
from infer_cli.formats.tape import InvalidGraph, Value

Ints = tuple[int, ...]  # Constant whole numbers. One number is taken as a tuple of one.
DType = Annotated[np.dtype[Any], "a type, or MindSpore's number for it"]
Layout = Annotated[str, ("nchw", "nhwc")]
PadMode = Annotated[str, ("pad", "same", "valid")]
"""A word in lower case. Newer releases pass its position in the tuple instead."""

LONGEST_SIDE = 16_384

F = TypeVar("F", bound=Callable[..., Any])


class TrainingMode(Exception):
    """A node does what only training should. The message follows the layer's name."""


class Converter(NamedTuple):
    """One entry of the table."""

    function: Callable[..., Any]
    redundant: tuple[str, ...]  # Attributes to ignore, because they repeat arguments or shapes.
    preset: dict[str, Any]  # Arguments that come from the table, and never from a node.


CONVERTERS: dict[str, Converter] = {}
_signature = cache(inspect.signature)

_TYPE_IDS: dict[int, Any] = {
    **{30: "?", 32: "i1", 33: "i2", 34: "i4", 35: "i8", 37: "u1", 38: "u2", 39: "u4", 40: "u8"},
    **{42: "f2", 43: "f4", 44: "f8", 45: ml_dtypes.bfloat16, 48: "c8", 49: "c16"},
}
_SYNONYMS = {"data_format": "format"}
# Notes to MindSpore's compiler about placement, scheduling and memory. None affects a result.
_BOOKKEEPING = {
    *("input_names", "output_names", "name", "instance_name", "primitive_target", "is_load"),
    *("side_effect_mem", "side_effect_io", "side_effect_hidden", "side_effect_propagate"),
    *("side_effect_backprop_mem", "op_adaptation_processed", "visited", "pri_format"),
    *("IsFeatureMapOutput", "IsFeatureMapInputList", "is_dynamic_shape", "input_is_dynamic_shape"),
    *("output_is_dynamic_shape", "dynamic_shape_depends", "max_length", "cust_aicpu", "non_task"),
    *("strategy", "in_strategy", "out_strategy", "gen_strategy", "stage", "skip_redistribution"),
    *("recompute", "recompute_comm_op", "slice_activation", "fix_precision", "primitive_function"),
    *("io_format", "T", "Tidx", "Tperm", "Tshape", "Index", "dyn_input_sizes", "ir_change"),
}


def converts(*primitives: str, redundant: tuple[str, ...] = (), **preset: Any) -> Callable[[F], F]:
    """Make a decorator that enters a function in the table as these primitives' converter."""

    def register(function: F) -> F:
        CONVERTERS.update(dict.fromkeys(primitives, Converter(function, redundant, preset)))
        return function

    return register


def apply(
    tape: Builder, primitive: str, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> Any:
    """Call a primitive's converter with a node's inputs and attributes, and return its result."""
    function, redundant, preset = CONVERTERS[primitive]
    parameters = _node_parameters(primitive)
    if len(inputs) > len(parameters):
        raise InvalidGraph(f"it has {len(inputs)} inputs, and we know of {len(parameters)}")
    arguments = dict(zip(parameters, inputs))
    for name, value in attributes.items():
        if (parameter_name := _SYNONYMS.get(name, name)) in parameters:
            arguments.setdefault(parameter_name, value)
        elif name not in _BOOKKEEPING and name not in redundant:
            raise InvalidGraph(f"its attribute {name} = {value!r} is not supported")
    for name, parameter in parameters.items():
        if name not in arguments and parameter.default is parameter.empty:
            raise InvalidGraph(f"its argument {name} is missing")
    coerced = {n: _coerce(tape, n, arguments[n], parameters[n].annotation) for n in arguments}
    return _call(function, {"tape": tape, "primitive": primitive, **preset, **coerced})


@cache
def _node_parameters(primitive: str) -> dict[str, inspect.Parameter]:
    """Return the parameters that a node has to fill, with each NamedTuple's fields in its place."""
    function, _, preset = CONVERTERS[primitive]
    parameters: dict[str, inspect.Parameter] = {}
    for name, parameter in _signature(function).parameters.items():
        if hasattr(parameter.annotation, "_fields"):
            parameters |= _signature(parameter.annotation).parameters
        elif name not in ("tape", "primitive", *preset):
            parameters[name] = parameter
    return parameters


def _call(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call a function with the arguments that it names, building any NamedTuple that it takes."""
    chosen = {}
    for name, parameter in _signature(function).parameters.items():
        if hasattr(parameter.annotation, "_fields"):
            chosen[name] = _call(parameter.annotation, arguments)
        elif name in arguments:
            chosen[name] = arguments[name]
    return function(**chosen)


def to_python(value: Any) -> Any:
    """Return a small constant tensor as Python numbers, and anything else as it is."""
    if type(value) is tuple:
        return tuple(map(to_python, value))
    array = value.constant if isinstance(value, Value) else value
    if isinstance(array, np.ndarray) and array.ndim < 2 and array.size <= 64:
        return tuple(array.tolist()) if array.ndim else array.item()
    return value


def unsupported(name: str, value: object) -> InvalidGraph:
    return InvalidGraph(f"{name} = {value!r} is not supported")


def require(name: str, value: object, *allowed: object) -> None:
    if value not in allowed:
        raise unsupported(name, value)


def bounded(name: str, value: Any) -> int:
    """Return a length or a count, after checking that it is small enough to allocate by."""
    if not isinstance(value, int) or not 0 < value <= LONGEST_SIDE:
        raise unsupported(name, value)
    return value


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def size_items(tape: Builder, sizes: Any) -> tuple[Size, ...]:
    """Return the items of a tuple of sizes, which may have come as a tensor or a lone number."""
    if not isinstance(sizes := to_python(sizes), Value):
        return as_tuple(sizes)
    vector = tape.vector(sizes)
    return tuple(tape.op("Gather", vector, np.array(n)) for n in range(static_size(vector, 0)))


def _coerce(tape: Builder, name: str, value: Any, kind: Any) -> Any:
    """Convert an argument to the `kind` that its parameter is annotated with, or refuse it."""
    if isinstance(value, Unconverted):
        raise value.error()
    if kind is Any:
        return value
    if type(None) in get_args(kind):
        return None if value is None else _coerce(tape, name, value, get_args(kind)[0])
    if kind is Value:
        return tape.tensor(value)
    if isinstance(value := to_python(value), Value):
        raise InvalidGraph(f"its {name} is computed while running, which is not supported")
    if kind == Ints:
        return tuple(_coerce(tape, name, number, int) for number in as_tuple(value))
    if isinstance(value, tuple) and len(value) == 1:
        value = value[0]
    if kind == DType:
        dtype = _TYPE_IDS.get(value) if isinstance(value, int) else value
        if isinstance(dtype, np.dtype | type) or dtype in (*_TYPE_IDS.values(), "int32", "int64"):
            return np.dtype(dtype)
    elif get_origin(kind) is Annotated:
        words = get_args(kind)[1]
        word = dict(enumerate(words)).get(value) if isinstance(value, int) else str(value).lower()
        if word in words:
            return word
    elif isinstance(value, {float: (int, float), bool: (int,)}.get(kind, kind)):
        return kind(value)
    raise unsupported(name, value)
