"""Converting MindIR to ONNX, by interpreting its graphs with every call inlined."""

import json
import math
import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from infer_cli.errors import ModelError
from infer_cli.formats.draft import Draft
from infer_cli.formats.graph import shape_text
from infer_cli.formats.mindir import table
from infer_cli.formats.mindir.builder import Builder, Complex, Unconverted
from infer_cli.formats.mindir.reader import CALL, MindGraph, MindIR, MindNode, damaged
from infer_cli.formats.mindir.values import DEEPEST_NESTING, Marker
from infer_cli.formats.tape import InvalidGraph, Value

_KINDS = (
    *("convolution", "pooling", "matrices", "normalization", "activations", "arithmetic"),
    *("reductions", "shapes", "indexing", "resampling", "fourier", "sequences"),
)
OPERATOR_MODULES = [import_module(f"{__package__}.operators.{kind}") for kind in _KINDS]
"""Importing these fills the table. Each one's docstring is its heading in the list of operators."""

STRUCTURAL = {"Constant", "Depend", "MakeTuple", "MakeList", "make_tuple", "make_list", "Partial"}
STRUCTURAL |= {"Switch", "UpdateState", CALL}
"""The nodes that shape the graph and compute nothing. They have no converter."""

_MOST_STEPS = 500_000  # Branches that each call the rest of the network can double and redouble.
_MOST_ITEMS = 100_000
_MOST_INPUT_VALUES = 1 << 30
_LAYERS_LISTED = 3


class _Closure(NamedTuple):
    """A graph as a value, with the scope that it can read and the arguments bound so far."""

    function: MindGraph
    scope: "_Scope"
    arguments: tuple[Any, ...] = ()


class _Switch(NamedTuple):
    """A choice between two graphs, which becomes an If node when it is called."""

    condition: Any
    if_true: Any
    if_false: Any


@dataclass
class _Scope:
    """Values by name. Several names can stand for one piece of memory, which may be written to."""

    values: ChainMap[str, Any]
    borrowed: set[str]  # A called graph's arguments, which its caller may read again.
    aliases: dict[str, str] = field(default_factory=dict)
    views_of: dict[str, str] = field(default_factory=dict)

    def resolve(self, name: str) -> str:
        return self.aliases.get(name, name)

    def track_memory(self, node: MindNode, result: Value) -> None:
        """Record that a node's result is a view of its first input, or is written over it."""
        first = self.resolve(node.inputs[0]) if node.inputs else ""
        base = self.views_of.get(first, first)
        picks_view = node.operator == "TupleGetItem" and first in self.views_of
        if node.operator.endswith("View") or picks_view:
            self.views_of[node.output] = base
        elif node.operator.startswith("Inplace"):
            if base in self.borrowed or base not in self.values.maps[0]:
                raise InvalidGraph("it writes to a weight or to a tensor of its caller")
            stale = Unconverted("a tensor that was changed in place through a view")
            for name in (base, *(view for view, of in self.views_of.items() if of == base)):
                self.values[name] = stale
            self.values[first], self.aliases[node.output] = result, first


def convert(mindir: MindIR) -> Draft:
    _refuse_unknown_operators(mindir)
    tape = Builder()
    inputs = _inputs(tape, mindir)
    outputs = _outputs(tape, mindir, [*inputs.values()])
    plumbing = {*STRUCTURAL, "Load", "TupleGetItem"}
    counts = Counter(node.operator for node in mindir.nodes if node.operator not in plumbing)
    metadata = {
        "mindspore.producer": f"MindSpore {mindir.release}",
        "mindspore.operators": json.dumps(dict(counts.most_common())),
        "mindspore.preprocess": json.dumps(mindir.preprocessing),
    }
    return Draft(tape, inputs, {f"output_{n}": value for n, value in enumerate(outputs)}, metadata)


def _inputs(tape: Builder, mindir: MindIR) -> dict[str, Value]:
    """Return the inputs under their names in `construct`, unless those could clash with others."""
    inputs: dict[str, Value] = {}
    for number, (name, declared) in enumerate(mindir.functions[0].inputs.items()):
        if declared is None or declared.shape is None or declared.dtype.kind == "c":
            raise ModelError(f"the input {name} of {mindir.path} is no real tensor of known rank")
        if math.prod(size or 1 for size in declared.shape) > _MOST_INPUT_VALUES:
            raise damaged(mindir.path, f"its input has the shape {shape_text(declared.shape)}")
        short = name.rpartition(":")[2]
        clashes = short in inputs or re.fullmatch(r"(input_|output_|v|c)\d+", short)
        name = f"input_{number}" if clashes or not short.isidentifier() else short
        inputs[name] = tape.value(*declared)
    return inputs


def _outputs(tape: Builder, mindir: MindIR, inputs: list[Value]) -> list[Value]:
    """Interpret the main graph. Only the tape then holds the weights, so fusing can free them."""
    shared = {name: _constant(tape, array) for name, array in mindir.take_weights().items()}
    # A constant is defined once, in whichever graph was exported first, and all may use it.
    constants = (node for node in mindir.nodes if node.operator == "Constant")
    shared |= {node.output: _constant(tape, node.attributes.get("value")) for node in constants}
    main = _Closure(mindir.functions[0], _Scope(ChainMap(shared), borrowed=set()))
    result = _Interpreter(mindir).call(tape, main, inputs, 0)
    try:
        outputs = [tape.tensor(leaf) for leaf in _leaves(result) if leaf is not None]
        if not outputs or any(output.shape is None for output in outputs):
            raise InvalidGraph("it gives no tensor of known rank")
    except (InvalidGraph, ValueError) as error:
        raise ModelError(f"cannot convert the output of {mindir.path}: {error}") from None
    return outputs


def _refuse_unknown_operators(mindir: MindIR) -> None:
    layers: defaultdict[str, list[str]] = defaultdict(list)
    for node in mindir.nodes:
        if node.operator not in STRUCTURAL and node.operator not in table.CONVERTERS:
            layers[node.operator].append(node.layer or node.output)
    if layers:
        listed = "; ".join(f"{name} (at {_abridged(places)})" for name, places in layers.items())
        message = f"{mindir.path} uses {len(layers)} unsupported operator(s): {listed}"
        hint = 'docs/mindir-operators.md lists those that work; MindSpore can also export "ONNX"'
        raise ModelError(message, hint=hint)


def _abridged(layers: list[str]) -> str:
    shown, hidden = ", ".join(layers[:_LAYERS_LISTED]), len(layers) - _LAYERS_LISTED
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def _leaves(value: Any) -> Iterator[Any]:
    """Yield what nested tuples hold, in order, without states."""
    if type(value) is tuple:
        for item in value:
            yield from _leaves(item)
    elif value is not Marker.STATE:
        yield value


def _with_leaves(value: Any, leaves: Iterator[Any]) -> Any:
    if type(value) is tuple:
        return tuple(_with_leaves(item, leaves) for item in value)
    return value if value is Marker.STATE else next(leaves)


def _checked_tuple(items: tuple[Any, ...]) -> tuple[Any, ...]:
    level: list[Any] = [items]
    for _ in range(DEEPEST_NESTING + 1):
        if not (level := [item for outer in level if type(outer) is tuple for item in outer]):
            return items
        if len(level) > _MOST_ITEMS:
            raise InvalidGraph(f"a tuple holds more than {_MOST_ITEMS:,} items")
    raise InvalidGraph(f"tuples nest more than {DEEPEST_NESTING} deep")


class _Interpreter:
    """Steps through graphs, adding to a tape the ONNX nodes that each MindIR node stands for."""

    def __init__(self, mindir: MindIR) -> None:
        self._path = mindir.path
        self._functions = {function.name: function for function in mindir.functions[1:]}
        self._steps = 0

    def call(self, tape: Builder, callee: Any, arguments: list[Any], depth: int) -> Any:
        if depth > DEEPEST_NESTING:
            raise InvalidGraph(f"it is a loop, or calls nest more than {DEEPEST_NESTING} deep")
        if isinstance(callee, _Switch):
            return self._call_switch(tape, callee, arguments, depth)
        if not isinstance(callee, _Closure):
            raise InvalidGraph("it calls something that is not a graph")
        function, arguments = callee.function, [*callee.arguments, *arguments]
        if len(arguments) != len(function.inputs):
            raise InvalidGraph(f"{function.name} does not take {len(arguments)} arguments")
        values = callee.scope.values.new_child(dict(zip(function.inputs, arguments)))
        scope = _Scope(values, borrowed=set(function.inputs if depth else ()))
        for node in function.nodes:
            self._steps += 1
            tape.layer = node.layer
            try:
                if self._steps > _MOST_STEPS:
                    raise InvalidGraph(f"the graph unfolds into more than {_MOST_STEPS:,} nodes")
                self._step(tape, scope, node, depth)
            except table.TrainingMode as error:
                message = f"{self._path} was exported in training mode: {node.layer} {error}"
                hint = "call net.set_train(False) before mindspore.export"
                raise ModelError(message, hint=hint) from None
            # A damaged file can put any value in any place.
            except (InvalidGraph, ValueError, TypeError, LookupError, ArithmeticError) as error:
                where = f"{node.operator} at {node.layer or node.output}"
                raise ModelError(f"cannot convert {where} in {self._path}: {error}") from error
        return self._lookup(scope, function.output)

    def _lookup(self, scope: _Scope, name: str) -> Any:
        if (name := scope.resolve(name)) in scope.values:
            return scope.values[name]
        if name in self._functions:
            return _Closure(self._functions[name], scope)
        raise damaged(self._path, f"nothing defines {name}")

    def _step(self, tape: Builder, scope: _Scope, node: MindNode, depth: int) -> None:
        inputs = [self._lookup(scope, name) for name in node.inputs]
        result: Any
        match node.operator:
            case "Constant":
                result = _constant(tape, node.attributes.get("value"))
            case "UpdateState":
                result = Marker.STATE
            case "Depend":
                scope.aliases[node.output] = scope.resolve(node.inputs[0])
                result = inputs[0]
            case "MakeTuple" | "MakeList" | "make_tuple" | "make_list":
                result = _checked_tuple(tuple(inputs))
            case "Partial":
                if not isinstance(callee := inputs[0], _Closure):
                    raise InvalidGraph("it binds arguments to something that is not a graph")
                result = callee._replace(arguments=(*callee.arguments, *inputs[1:]))
            case "Switch":
                result = _Switch(*inputs)
                if not isinstance(result.if_true, _Closure | _Switch):
                    result = table.apply(tape, "Select", inputs, {})
            case operator if operator == CALL:
                result = self.call(tape, inputs[0], inputs[1:], depth + 1)
            case _:
                data = [value for value in inputs if value is not Marker.STATE]
                result = table.apply(tape, node.operator, data, node.attributes)
                result = _match_recorded(tape, result, node)
                scope.track_memory(node, result)
        scope.values[node.output] = result

    def _call_switch(self, tape: Builder, switch: _Switch, arguments: list[Any], depth: int) -> Any:
        condition = tape.tensor(switch.condition, np.bool_)
        if condition.constant is not None:
            taken = switch.if_true if condition.constant.item() else switch.if_false
            return self.call(tape, taken, arguments, depth + 1)
        graphs, branch_outputs, results = [], [], []
        for callee in (switch.if_true, switch.if_false):
            inner = tape.branch()
            results.append(self.call(inner, callee, arguments, depth + 1))
            leaves = [inner.op("Identity", inner.tensor(leaf)) for leaf in _leaves(results[-1])]
            graphs.append(inner.subgraph(leaves))
            branch_outputs.append(leaves)
        outputs = []
        for a, b in zip(*branch_outputs, strict=True):
            if a.dtype != b.dtype or a.rank != b.rank:
                raise InvalidGraph("its branches give tensors of different types or ranks")
            shape = tuple(m if m == n else None for m, n in zip(a.dims, b.dims))
            outputs.append(tape.value(a.dtype, shape))
        tape.add_if(condition, outputs, then_branch=graphs[0], else_branch=graphs[1])
        return _with_leaves(results[0], iter(outputs))


def _constant(tape: Builder, value: Any) -> Any:
    """Return an attribute or a weight with each of its arrays as a constant of the tape."""
    if type(value) is tuple:
        return tuple(_constant(tape, item) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind == "c":
        return Complex(tape.constant(np.stack([value.real, value.imag], axis=-1)))
    return tape.constant(value)


def _match_recorded(tape: Builder, result: Any, node: MindNode) -> Any:
    """Check a result against the shape that MindSpore recorded, and give it the recorded type."""
    if node.recorded is None or not isinstance(result, Value) or node.recorded.dtype.kind == "c":
        return result
    dtype, recorded = node.recorded
    if result.shape is None:
        result.shape = recorded
    # A scalar can be recorded as one element, or as none.
    elif recorded is not None and (result.shape or recorded not in ((0,), (1,))):
        pairs = list(zip(result.shape, recorded))
        if len(recorded) != result.rank or any(None not in p and p[0] != p[1] for p in pairs):
            ours, theirs = shape_text(result.shape), shape_text(recorded)
            raise InvalidGraph(f"it would give the shape {ours}, but the file records {theirs}")
        result.shape = tuple(theirs if ours is None else ours for ours, theirs in pairs)
    return tape.cast(result, dtype)
