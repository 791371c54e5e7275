"""Converting a `Network` to ONNX, one layer at a time."""

import inspect
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from infer_cli.formats.draft import Draft
from infer_cli.formats.graph import shape_text
from infer_cli.formats.lite import facts
from infer_cli.formats.lite.builder import FixedBatch, Ints, LayerBuilder, Tensor
from infer_cli.formats.lite.flatbuffer import Damaged, read_fields
from infer_cli.formats.lite.layers import arithmetic
from infer_cli.formats.lite.network import Layer, Network, Slot, Unsupported, element_count
from infer_cli.formats.tape import InvalidGraph, Value
from infer_cli.support import cpus

_USUAL_SIZE = (224, 224)
_MOST_LAYERS = 20_000
_MOST_NODES = 200_000
# Tensors may share their bytes or be compressed, but only so far.
_WEIGHTS_PER_BYTE, _SPARE_WEIGHTS = 32, 1 << 22


class Operator:
    """One entry of a format's table of operators.

    `function` takes the tape, then the layer's inputs, then its options by name, and returns its
    output or a list of them. A parameter `dtype` or `grid` is given that of the output.
    `fields` describes the options, as `read_fields` takes them. An option named `activation` is not
    passed on, but applied to the output.
    """

    def __init__(self, function: Callable[..., Any], *fields: str) -> None:
        self.function, self.fields = function, fields
        self.signature = inspect.signature(function)


class Dialect(NamedTuple):
    """What a format's layers mean."""

    operators: Mapping[str, Operator]
    activations: Mapping[int, arithmetic.Activation]  # The fused ones, by their number. 0 is none.


def convert(network: Network, dialect: Dialect, file_bytes: int) -> Draft:
    if len(network.layers) > _MOST_LAYERS:
        raise Unsupported(f"it has more than {_MOST_LAYERS:,} layers")
    counts = Counter(layer.operator for layer in network.layers)
    if unknown := sorted(counts.keys() - dialect.operators.keys()):
        raise Unsupported(f"it uses operators that are not supported: {', '.join(unknown)}")
    metadata = {
        facts.PRODUCER: network.producer,
        facts.OPERATORS: json.dumps(dict(counts.most_common())),
        **network.metadata,
    }
    most_weights = _WEIGHTS_PER_BYTE * file_bytes + _SPARE_WEIGHTS
    try:
        return _Conversion(network, dialect, most_weights).draft(metadata, free_batch=True)
    except FixedBatch:
        return _Conversion(network, dialect, most_weights).draft(metadata, free_batch=False)


class _Conversion:
    def __init__(self, network: Network, dialect: Dialect, most_weights: int) -> None:
        self._network, self._dialect, self._weights_left = network, dialect, most_weights
        self._tape = LayerBuilder(unsigned_kernels=cpus.int8_sums_may_overflow())
        self._tensors: dict[int, Tensor] = {}
        self._names: set[str] = set()

    def draft(self, metadata: Mapping[str, str], free_batch: bool) -> Draft:
        network = self._network
        if not network.inputs or not network.outputs:
            raise Damaged("it has no inputs or no outputs")
        if len(network.inputs) + len(network.outputs) > _MOST_LAYERS:
            raise Damaged("it has more inputs and outputs than any network")
        inputs = {
            self._name(position, f"input_{number}"): self._input(position, free_batch)
            for number, position in enumerate(network.inputs)
        }
        for number, layer in enumerate(network.layers):
            self._tape.layer = f"{layer.operator}_{number}"
            try:
                self._add(layer)
            # NumPy raises the others, for shapes and settings that make no sense.
            except (InvalidGraph, ValueError, LookupError, ArithmeticError) as error:
                raise Unsupported(f"layer {number} ({layer.operator}): {error}") from error
        outputs = {
            self._name(position, f"output_{number}"): self._output(position, free_batch)
            for number, position in enumerate(network.outputs)
        }
        # Until now every shape has been that for one image.
        inputs, outputs = (
            {name: _with_any_batch(value) if free_batch else value for name, value in side.items()}
            for side in (inputs, outputs)
        )
        ports = zip([*inputs, *outputs], map(network.slot, [*network.inputs, *network.outputs]))
        grids = {name: slot.grid for name, slot in ports if slot.grid}
        scales = {name: [float(grid.scale), int(grid.zero_point)] for name, grid in grids.items()}
        return Draft(
            self._tape, inputs, outputs, {**metadata, facts.QUANTIZATION: json.dumps(scales)}
        )

    def _name(self, position: int, fallback: str) -> str:
        """Return the file's name for an input or an output, unless it could clash with another."""
        name = self._network.slot(position).name
        if name in self._names or re.fullmatch(r"[vc]\d+|", name) or not name.isprintable():
            name = fallback
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def _input(self, position: int, free_batch: bool) -> Value:
        tape, slot = self._tape, self._network.slot(position)
        shape = self._input_shape(slot)
        if position in self._tensors or not element_count(shape):
            raise Damaged(f"its input {slot.name} is empty, or is listed twice")
        if free_batch and (len(shape) < 2 or shape[0] != 1):
            raise FixedBatch
        value = declared = tape.value(slot.dtype, shape)
        if (grid := slot.grid) and slot.dtype.itemsize == 1:
            value = tape.op(
                "DequantizeLinear", value, grid.scale, grid.zero_point.astype(slot.dtype)
            )
        elif grid:
            value = tape.op("Sub", tape.cast(value, np.float32), float(grid.zero_point))
            value, grid = tape.op("Mul", value, float(grid.scale)), None
        elif slot.dtype.kind == "f":
            value = tape.cast(value, np.float32)
        self._tensors[position] = Tensor(value, shape, tuple(range(len(shape))), free_batch, grid)
        return declared

    def _input_shape(self, slot: Slot) -> Ints:
        """Return an input's shape. An image that may have any size is given its usual one."""
        if slot.shape is None:
            raise Unsupported(f"the shape of its input {slot.name} is not recorded")
        usual = [1] * len(slot.shape)
        if len(usual) == 4:
            sides = slice(1, 3) if slot.shape[3] else slice(2, 4)
            usual[sides] = self._network.image_size or _USUAL_SIZE
        return tuple(other if size is None else size for size, other in zip(slot.shape, usual))

    def _output(self, position: int, free_batch: bool) -> Value:
        tape, slot, x = self._tape, self._network.slot(position), self._tensor(position)
        if free_batch and not (x.batched and x.shape[0] == 1):
            raise FixedBatch
        value = tape.arranged(x, range(x.rank))
        if (grid := slot.grid) and slot.dtype.itemsize == 1:
            return tape.op("QuantizeLinear", value, grid.scale, grid.zero_point.astype(slot.dtype))
        if grid:
            steps = tape.op("Round", tape.op("Div", value, float(grid.scale)))
            value = tape.op("Add", steps, float(grid.zero_point))
        return tape.cast(value, slot.dtype)

    def _tensor(self, position: int) -> Tensor:
        if position not in self._tensors:
            slot = self._network.slot(position)
            if slot.weight is None:
                raise Damaged(f"nothing computes its tensor {slot.name or position}")
            self._weights_left -= element_count([size or 0 for size in slot.shape or ()])
            if self._weights_left < 0:
                raise Damaged("it has more weights than a file of its size can hold")
            self._tensors[position] = self._tape.weight(slot.weight())
        return self._tensors[position]

    def _add(self, layer: Layer) -> None:
        tape, operator = self._tape, self._dialect.operators[layer.operator]
        options = read_fields(layer.options, operator.fields)
        activation = options.pop("activation", 0)
        if activation and activation not in self._dialect.activations:
            raise InvalidGraph(f"its fused activation {activation} is not supported")
        slots = [self._network.slot(position) for position in layer.outputs]
        for name in {"dtype", "grid"}.intersection(operator.signature.parameters):
            options[name] = getattr(slots[0], name)
        results = operator.function(tape, *self._operands(layer, operator, options), **options)
        results = results if isinstance(results, list) else [results]
        if len(results) != len(slots) or len(tape.nodes) > _MOST_NODES:
            raise InvalidGraph(f"it has {len(slots)} outputs, or makes the graph too large")
        for position, slot, x in zip(layer.outputs, slots, results):
            if activation:
                x = arithmetic.fused(tape, x, self._dialect.activations[activation], slot.grid)
            _check_shape(x, slot)
            self._tensors[position] = tape.rounded(x, slot.grid)

    def _operands(
        self, layer: Layer, operator: Operator, options: Mapping[str, Any]
    ) -> list[Tensor]:
        """Return a layer's inputs, after checking that the operator takes so many."""
        positions = list(layer.inputs)
        while positions and positions[-1] == -1:
            positions.pop()
        try:
            operator.signature.bind(self._tape, *positions, **options)
        except TypeError:
            raise InvalidGraph(f"it cannot take {len(positions)} inputs") from None
        return [self._tensor(position) for position in positions]


def _check_shape(x: Tensor, slot: Slot) -> None:
    if slot.shape is None:
        return
    sizes = zip(slot.shape, x.shape)
    if len(slot.shape) != x.rank or any(recorded not in (None, size) for recorded, size in sizes):
        recorded = f"the file records {shape_text(slot.shape)}"
        raise InvalidGraph(f"it would give the shape {shape_text(x.shape)}, but {recorded}")


def _with_any_batch(value: Value) -> Value:
    return replace(value, shape=(None, *value.dims[1:]))
