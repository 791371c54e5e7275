"""Recognising a spelt-out layer norm by its values, since exporters rearrange its algebra.

The graph's arithmetic is run in NumPy on a small sample input, with random numbers for its weights.
A node whose result equals the layer norm of that sample is replaced by one.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from infer_cli.devices.cuda.fusion.matching import Matcher, in_place_of
from infer_cli.formats.rewriting import attributes
from infer_cli.support.arrays import Array

_OPERATORS: dict[str, Callable[..., Array]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power,
    "Neg": np.negative, "Sqrt": np.sqrt, "Reciprocal": np.reciprocal, "Identity": np.asarray,
    "Relu": lambda x: np.maximum(x, 0), "Max": np.maximum,
}  # fmt: skip
# A sample input. Its rows are of every magnitude, so that any epsilon shows in some of them.
_X = np.outer(np.logspace(-8, 4, 13), [1, -4, 0, 2, 7]) * np.resize([1, -1], (13, 1))
_MOST_WEIGHTS = 2  # A scale and a shift.


class _Origin(NamedTuple):
    """A value whose mean along one axis is taken, and which may thus be a layer norm's input."""

    name: str
    axis: int


class _Sample(NamedTuple):
    """What a value would be if its origin were `_X`, and the constants that went into it."""

    table: Array
    weights: frozenset[str] = frozenset()
    addends: frozenset[float] = frozenset()  # One of them may be the epsilon.


class LayerNormFinder:
    """A rule that follows each origin through arithmetic and means, until it is normalised."""

    def __init__(self) -> None:
        self._samples: dict[str, dict[_Origin, _Sample]] = {}
        random = np.random.default_rng(0)
        self._random_weights = defaultdict[str, Array](lambda: random.normal(size=_X.shape))

    def __call__(self, graph: Matcher, node: NodeProto) -> NodeProto | None:
        if node.op_type not in _OPERATORS and _axis_of_mean(graph, node) is None:
            return None
        inputs = {
            name: self._samples_of(graph, name) for name in node.input if name in graph.varying
        }
        self._samples[node.output[0]] = results = {}
        for origin in next(iter(inputs.values())):
            if all(origin in samples for samples in inputs.values()):
                known = {name: samples[origin] for name, samples in inputs.items()}
                if sample := self._result(graph, node, origin.axis, known):
                    results[origin] = sample
        norms = (self._as_norm(node, origin, sample) for origin, sample in results.items())
        return next(filter(None, norms), None)

    def _samples_of(self, graph: Matcher, name: str) -> dict[_Origin, _Sample]:
        """Return a value's sample for each origin, the earliest first. It may be one itself."""
        axes = (_axis_of_mean(graph, reader) for reader in graph.readers(name))
        own = {_Origin(name, axis): _Sample(_X) for axis in axes if axis is not None}
        return self._samples.get(name, {}) | own

    def _result(
        self, graph: Matcher, node: NodeProto, axis: int, known: dict[str, _Sample]
    ) -> _Sample | None:
        """Return None for a step that no layer norm has. `known` has the varying inputs."""
        if node.op_type not in _OPERATORS:
            x = known[node.input[0]]
            is_plain = _axis_of_mean(graph, node) == axis and not x.weights
            return x._replace(table=x.table.mean(1, keepdims=True)) if is_plain else None
        operands = []
        for name in node.input:
            if (number := graph.number(node, name)) is not None:
                addends = frozenset([number] if node.op_type == "Add" else [])
                operands.append(_Sample(np.array(number), addends=addends))
            else:
                operands.append(
                    known.get(name) or _Sample(self._random_weights[name], frozenset([name]))
                )
        tables, weights, addends_of_each = zip(*operands)
        if node.op_type in ("Max", "Relu") and not _clamps_variance(tables):
            return None
        with np.errstate(all="ignore"):
            table = _OPERATORS[node.op_type](*tables)
        sample = _Sample(table, frozenset().union(*weights), frozenset().union(*addends_of_each))
        return sample if len(sample.weights) <= _MOST_WEIGHTS else None

    def _as_norm(self, node: NodeProto, origin: _Origin, sample: _Sample) -> NodeProto | None:
        """Try each addend as the epsilon, and each weight as the scale and as the shift."""
        pairs = product([*sample.weights, ""], repeat=2)
        roles = [pair for pair in pairs if sample.weights.issubset(pair)]
        for epsilon in (addend for addend in sample.addends if addend > 0):
            plain = (_X - _X.mean(1, keepdims=True)) / np.sqrt(_X.var(1, keepdims=True) + epsilon)
            for scale, shift in roles:
                factor = self._random_weights[scale] if scale else 1
                offset = self._random_weights[shift] if shift else 0
                if np.allclose(sample.table, plain * factor + offset):
                    inputs = [origin.name, scale, shift]
                    return in_place_of(node, "AxisNorm", inputs, axis=origin.axis, epsilon=epsilon)
        return None


def _clamps_variance(tables: Sequence[Array]) -> bool:
    """Whether a Max or Relu only keeps one value for each row, such as a variance, from below zero.

    Any other clamp might change real inputs and yet leave the sample `_X` as it is.
    """
    floored = [table for table in tables if table.any()]
    return len(tables) <= 2 and [table.shape for table in floored] == [(len(_X), 1)]


def _axis_of_mean(graph: Matcher, node: NodeProto) -> int | None:
    """Return the axis, if the node is a mean along just one, and keeps it."""
    if node.op_type == "GlobalAveragePool":
        return 2 if graph.rank(node.input[0]) == 3 else None
    if node.op_type != "ReduceMean":
        return None
    settings = attributes(node)
    axes = graph.constants.get(node.input[1], ()) if node.input[1:] else settings.get("axes", ())
    return int(min(axes)) if len(axes) == 1 and settings.get("keepdims", 1) else None
