"""`Ending`: writes new last nodes into an ONNX model of any opset."""

import itertools
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

from infer_cli.formats.rewriting import copy_of, needed, reads, rename_values, set_nodes
from infer_cli.formats.tape import ints
from infer_cli.support.arrays import Array

_AXES_AS_INPUT = 18  # From this opset on, ReduceMean takes its axes as an input.


class Ending:
    """Values are named by strings, and constants are given as arrays."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._graph = model, model.graph
        self._opset = next(entry.version for entry in model.opset_import if not entry.domain)
        self._taken = {name for node in model.graph.node for name in (node.name, *node.output)}
        self._taken |= {value.name for value in model.graph.input}
        self._taken |= {tensor.name for tensor in model.graph.initializer}

    def op(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = self._new_name(operator)
        self._graph.node.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def mean(self, x: str, axis: int) -> str:
        """Average over one axis, which stays with the size 1."""
        if self._opset < _AXES_AS_INPUT:
            return self.op("ReduceMean", x, axes=[axis])
        return self.op("ReduceMean", x, ints(axis))

    def as_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def finish(self, x: str, name: str, width: int | None) -> None:
        """Make `x`, a row for each image, the only output. Drop whatever it does not need."""
        graph = self._graph
        rename_values(graph.node, {x: name, name: self._new_name(name)}.get)
        set_nodes(graph, [copy_of(node) for node in needed(graph.node, [name])])
        used = {value for node in graph.node for value in reads(node)}
        unused = {tensor.name for tensor in graph.initializer} - used
        for values in (graph.initializer, graph.input):
            for number in reversed(range(len(values))):
                if values[number].name in unused:
                    del values[number]
        made = {value for node in graph.node for value in node.output} - {name}
        described = [copy_of(value) for value in graph.value_info if value.name in made]
        del graph.output[:], graph.value_info[:]
        graph.value_info.extend(described)
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width]))
        self._model.ir_version = max(self._model.ir_version, 4)  # Before, weights were inputs too.

    def _constant(self, array: Array) -> str:
        self._graph.initializer.append(numpy_helper.from_array(array, name := self._new_name("c")))
        return name

    def _new_name(self, stem: str) -> str:
        names = (f"ending/{stem}_{number}" for number in itertools.count())
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name
