"""Finding the layers that were exported in training mode, and putting them in inference mode.

In training mode BatchNormalization uses each batch's statistics and Dropout is random, so an
image's scores would depend on the other images, or on chance.
"""

from collections.abc import Iterator

import onnx

from infer_cli.errors import ModelError
from infer_cli.formats import onnx_file
from infer_cli.formats.input_scaling import small_constant
from infer_cli.formats.rewriting import attributes, reads, set_attribute


def training_layers(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for node in onnx_file.nodes(model):
        if node.op_type == "BatchNormalization":
            is_set = any(entry.name == "training_mode" and entry.i for entry in node.attribute)
            if is_set or any(node.output[1:]):  # Before opset 14, the extra outputs say so.
                yield node
        elif node.op_type == "Dropout" and any(node.input[2:]):
            switch = small_constant(model.graph, node.input[2])
            if switch is None or switch.any():
                yield node


def to_inference_mode(model: onnx.ModelProto, name: str) -> None:
    """Edit the model in place. `name` is for messages."""
    used = {value for node in onnx_file.nodes(model) for value in reads(node)}
    statistics = set()
    for node in list(training_layers(model)):
        if node.op_type == "Dropout":
            del node.input[2:]
            continue
        if used.intersection(node.output[1:]):
            problem = "it was exported in training mode, and goes on to use its batch statistics"
            hint = "export it again in inference mode; in PyTorch, call model.eval() first"
            raise ModelError(f"{name} cannot classify: {problem}", hint=hint)
        statistics.update(node.output[1:])
        del node.output[1:]
        if "training_mode" in attributes(node):
            set_attribute(node, "training_mode", 0)
    for values in (model.graph.output, model.graph.value_info):
        for value in [value for value in values if value.name in statistics]:
            values.remove(value)
