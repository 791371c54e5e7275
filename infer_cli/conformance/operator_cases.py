"""A case for each operator that classifiers use, against onnx's reference evaluator."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from infer_cli.conformance.harness import Case, CaseSkipped, Harness
from infer_cli.devices.tiny_graphs import to_graph
from infer_cli.errors import DeviceError
from infer_cli.formats.tape import IR_VERSION, OPSET, ints, type_code
from infer_cli.support.arrays import Array

CASES: list[Case] = []


class Data:
    """An input with random values, whose `kind` is `any`, `positive` or `bool`."""

    def __init__(self, *shape: int, kind: str = "any") -> None:
        self.shape, self.kind = shape, kind

    def draw(self, harness: Harness) -> Array:
        # Eighths are exact in float16, so comparing and rounding cannot differ by precision.
        values = np.round(harness.random(*self.shape) * 16) / 8
        kinds = {"any": values, "positive": np.abs(values) + 0.5, "bool": values > 0}
        return np.asarray(kinds[self.kind])


class Weights(Data):
    """Random values that are stored in the model."""


def case(name: str, *operands: Data | Array | None, outputs: int = 1, **attributes: Any) -> None:
    """Add a case that runs one node. `name` is the operator, with any variant after a hyphen."""
    names = ["" if operand is None else f"x{number}" for number, operand in enumerate(operands)]
    results = [f"y{number}" for number in range(outputs)]
    node = helper.make_node(name.partition("-")[0], names, results, name, **attributes)

    def run(harness: Harness) -> None:
        inputs: dict[str, Array] = {}
        constants = []
        for input_name, operand in zip(names, operands):
            array = operand.draw(harness) if isinstance(operand, Data) else operand
            if isinstance(operand, Data) and not isinstance(operand, Weights):
                inputs[input_name] = np.asarray(array)
            elif array is not None:
                constants.append(numpy_helper.from_array(array, input_name))
        untyped = [onnx.ValueInfoProto(name=result) for result in results]
        one_node = helper.make_graph([node], name, _value_infos(inputs), untyped, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(one_node, ir_version=IR_VERSION, opset_imports=opsets)
        expected = [np.asarray(y) for y in ReferenceEvaluator(model).run(None, inputs)]
        model.graph.ClearField("output")
        model.graph.output.extend(_value_infos(dict(zip(results, expected))))
        graph = to_graph(model)
        for precision in harness.description.precisions:
            try:
                got = harness.build(graph, precision=precision).predict(inputs)
            except DeviceError as error:
                if error.kind != "unsupported":
                    raise
                reason = str(error).partition(": ")[2]
                raise CaseSkipped(f"the device refuses it: {reason}") from None
            harness.check(got, expected, precision)

    CASES.append(Case(f"operator/{name}", run))


def _value_infos(arrays: dict[str, Array]) -> list[onnx.ValueInfoProto]:
    declare = helper.make_tensor_value_info
    return [declare(name, type_code(x.dtype), x.shape) for name, x in arrays.items()]


def floats(*values: float) -> Array:
    return np.array(values, np.float32).squeeze()


IMAGE, ROWS, POSITIVE = Data(2, 6, 9, 11), Data(3, 5, 7), Data(3, 5, 7, kind="positive")
FLAGS = Data(3, 5, 7, kind="bool")

case("Conv", IMAGE, Weights(5, 6, 3, 3), Weights(5), pads=[1, 1, 1, 1])
case("Conv-1x1", Data(2, 24, 7, 7), Weights(40, 24, 1, 1))
case("Conv-strided", Data(1, 3, 21, 20), Weights(8, 3, 7, 7), strides=[2, 2], pads=[3, 3, 3, 3])
case("Conv-uneven", IMAGE, Weights(4, 6, 1, 5), strides=[2, 1], pads=[0, 1, 1, 3])
case("Conv-same", IMAGE, Weights(4, 6, 4, 3), strides=[2, 2], auto_pad="SAME_UPPER")
case("Conv-dilated", IMAGE, Weights(4, 6, 3, 3), dilations=[2, 3], pads=[2, 2, 2, 2])
case("Conv-grouped", IMAGE, Weights(4, 3, 3, 3), Weights(4), group=2)
case("Conv-depthwise", IMAGE, Weights(6, 1, 3, 3), Weights(6), group=6, pads=[1, 1, 1, 1])
case("Conv-depthwise-widening", IMAGE, Weights(12, 1, 5, 5), group=6, strides=[2, 2])
case("Conv-1d", ROWS, Weights(4, 5, 3), pads=[1, 1])
case("ConvTranspose", IMAGE, Weights(6, 4, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1])
case("Gemm", Data(3, 37), Weights(10, 37), Weights(10), transB=1)
case("Gemm-scaled", Data(37, 3), Data(37, 10), Weights(3, 1), transA=1, alpha=0.5, beta=2.0)
case("MatMul", ROWS, Weights(7, 9))
case("MatMul-batched", Data(2, 3, 5, 7), Data(3, 7, 4))
case("Einsum", ROWS, Data(3, 7, 4), equation="bij,bjk->bik")

case("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
case("MaxPool-ceil", IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
case("MaxPool-same", IMAGE, kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_UPPER")
case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
case("AveragePool-with-padding", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
case("GlobalAveragePool", IMAGE)
case("GlobalMaxPool", IMAGE)

case("BatchNormalization", IMAGE, Weights(6), Weights(6), Weights(6), Weights(6, kind="positive"))
case("InstanceNormalization", IMAGE, Weights(6), Weights(6))
case("LayerNormalization", ROWS, Weights(7), Weights(7), epsilon=1e-3)
case("Softmax", Data(3, 1001))
case("Softmax-inner-axis", IMAGE, axis=1)
case("LogSoftmax", ROWS)

for _name in (
    "Relu Sigmoid Tanh HardSwish Softplus Softsign Mish Selu Erf Gelu Exp Neg Abs Floor Ceil Sign "
    "Sin Cos Identity Dropout"
).split():
    case(_name, ROWS)
for _name in ("Sqrt", "Log", "Reciprocal"):
    case(_name, POSITIVE)
case("Gelu-tanh", ROWS, approximate="tanh")
case("LeakyRelu", ROWS, alpha=0.2)
case("Elu", ROWS, alpha=0.7)
case("HardSigmoid", ROWS, alpha=1 / 6)
case("Clip", ROWS, floats(0), floats(1.5))
case("Clip-above-only", ROWS, None, floats(0.5))
case("PRelu", IMAGE, Weights(6, 1, 1))

for _name in ("Add", "Sub", "Mul", "Max", "Min", "Sum", "Greater", "Less", "Equal"):
    case(_name, ROWS, ROWS)
case("Add-by-channel", IMAGE, Weights(6, 1, 1))
case("Mul-by-image", IMAGE, Data(2, 6, 1, 1))
case("Sub-both-broadcast", Data(3, 1, 7), Data(5, 1))
case("Div", ROWS, POSITIVE)
case("Pow", POSITIVE, floats(1.5))
case("Where", FLAGS, ROWS, Data(7))
case("Not", FLAGS)
case("And", FLAGS, FLAGS)
case("Cast", ROWS, to=onnx.TensorProto.INT32)

for _name in ("Mean", "Sum", "Max", "Min", "L2"):
    case(f"Reduce{_name}", IMAGE, ints(2, 3))
case("ReduceMean-dropping-an-axis", IMAGE, ints(1), keepdims=0)
case("ReduceMin-of-all", IMAGE, keepdims=0)
case("ArgMax", ROWS, axis=-1, keepdims=0)
case("TopK", Data(4, 3), ints(1), outputs=2)

case("Reshape", IMAGE, ints(0, -1, 11))
case("Flatten", IMAGE)
case("Squeeze", Data(2, 6, 1, 1), ints(2, 3))
case("Unsqueeze", ROWS, ints(0, -1))
case("Transpose", IMAGE, perm=[0, 2, 3, 1])
case("Transpose-shuffling", Data(2, 3, 4, 5, 6), perm=[0, 2, 1, 3, 4])
case("Concat", IMAGE, Data(2, 3, 9, 11), IMAGE, axis=1)
case("Concat-last-axis", ROWS, Weights(3, 5, 2), axis=-1)
case("Split", IMAGE, ints(2, 4), outputs=2, axis=1)
case("Slice", IMAGE, ints(1, -8), ints(5, 99), ints(1, 3), ints(1, 2))
case("Slice-backwards", ROWS, ints(-1), ints(-99), ints(2), ints(-2))
case("Gather", ROWS, ints(4, -2, 0), axis=1)
case("Pad", IMAGE, ints(0, 0, 1, 2, 0, 0, 3, 0), floats(0.5))
case("Pad-reflecting", IMAGE, ints(0, 0, 1, 2, 0, 0, 2, 1), mode="reflect")
case("Expand", Data(3, 1, 7), ints(2, 3, 5, 7))
case("Tile", ROWS, ints(2, 1, 3))
case("Shape", IMAGE)
case("Resize-nearest", IMAGE, None, floats(1, 1, 2, 2), mode="nearest")
case("Resize-linear", IMAGE, None, None, ints(2, 6, 13, 7), mode="linear")
case("DepthToSpace", Data(1, 8, 3, 5), blocksize=2)
case("DFT", Data(3, 16, 2))
case("DFT-inverse", Data(3, 16, 2), inverse=1)
