"""ONNX's own node tests, and the same nodes in earlier opsets with onnxruntime's results."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

OLDEST_OPSET = 7
# Inputs that were once attributes, where the attribute had another name.
FORMER_NAMES = {"constant_value": "value", "K": "k"}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float
    atol: float

    @property
    def operators(self):
        return {node.op_type for node in self.model.graph.node}


@functools.cache
def standard_cases():
    """The cases whose inputs and outputs are all tensors."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases()
    cases = []
    for case in collected:
        graph = case.model.graph
        if all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
            inputs, outputs = ([*map(_as_array, values)] for values in case.data_sets[0])
            cases.append(Case(case.name, case.model, inputs, outputs, case.rtol, case.atol))
    return cases


def _as_array(value):
    return numpy_helper.to_array(value) if type(value) is onnx.TensorProto else np.asarray(value)


def with_constants(case):
    """Store every input but the first in the model, as exporters store weights and settings."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for value, array in zip(model.graph.input[1:], case.inputs[1:]):
        model.graph.initializer.append(numpy_helper.from_array(array, value.name))
    del model.graph.input[1:]
    return case._replace(name=f"{case.name} with constants", model=model, inputs=case.inputs[:1])


def in_earlier_opsets(case):
    """Yield a case of one node in the earlier versions of its operator that onnxruntime runs.

    A version that differs from the next only in its types is left out, unless it is the oldest.
    """
    node, *others = case.model.graph.node
    if others or case.inputs[0].dtype not in (np.float32, bool) or case.inputs[0].size > 10_000:
        return
    newest = schema = onnx.defs.get_schema(node.op_type, case.model.opset_import[0].version)
    while schema.since_version > OLDEST_OPSET:
        if not onnx.defs.has(node.op_type, schema.since_version - 1):
            return
        later, schema = schema, onnx.defs.get_schema(node.op_type, schema.since_version - 1)
        opset = max(OLDEST_OPSET, schema.since_version)
        if opset > OLDEST_OPSET and _meaning(schema) == _meaning(later):
            continue
        older = with_constants(case)
        _inputs_to_attributes(older.model.graph, newest, schema)
        older.model.opset_import[0].version, older.model.ir_version = opset, 10
        if (outputs := _onnxruntime_outputs(older)) is not None:
            atol = 1e-3 if node.op_type == "DFT" else case.atol  # onnxruntime's own is that rough.
            yield older._replace(name=f"{case.name} in opset {opset}", outputs=outputs, atol=atol)


def _meaning(schema):
    parts = (*schema.inputs, *schema.outputs, *schema.attributes.values())
    return schema.doc, {part.name: part.description for part in parts}


def _inputs_to_attributes(graph, newest, schema):
    (node,), constants = graph.node, {t.name: numpy_helper.to_array(t) for t in graph.initializer}
    for position, (name, formal) in enumerate(zip(node.input[:], newest.inputs)):
        attribute = schema.attributes.get(FORMER_NAMES.get(formal.name, formal.name))
        if attribute and name in constants and constants[name].size:
            convert = float if "FLOAT" in attribute.type.name else int
            values = [convert(value) for value in constants[name].ravel()]
            value = values if attribute.type.name.endswith("S") else values[0]
            node.attribute.append(helper.make_attribute(attribute.name, value))
            node.input[position] = ""
    if node.op_type == "Resize" and schema.since_version == 10:  # It had no region of interest.
        del node.input[1]
    elif node.op_type == "Resize" and schema.since_version == 11:  # No input could be left out.
        graph.initializer.append(numpy_helper.from_array(np.float32([]), "none"))
        node.input[:] = [name or "none" for name in node.input]
    while not node.input[-1]:
        node.input.pop()


def _onnxruntime_outputs(case):
    """Return None if the node has a type, an attribute or a value that its opset did not."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        onnx.checker.check_model(case.model, full_check=True)
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        return session.run(None, {case.model.graph.input[0].name: case.inputs[0]})
    except Exception:
        return None
