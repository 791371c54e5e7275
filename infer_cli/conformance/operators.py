"""A case for each operator that classifiers use, against onnx's reference evaluator."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from infer_cli.conformance import graphs
from infer_cli.conformance.trial import CASES, Case, Skip, Trial
from infer_cli.errors import DeviceError
from infer_cli.formats.tape import IR_VERSION, OPSET, ints, type_code
from infer_cli.support.arrays import Array


class Drawn(NamedTuple):
    """A random operand."""

    shape: tuple[int, ...]
    constant: bool = False
    kind: str = "any"


def given(*shape: int, kind: str = "any") -> Drawn:
    return Drawn(shape, False, kind)


def weights(*shape: int, kind: str = "any") -> Drawn:
    return Drawn(shape, True, kind)


def _draw(trial: Trial, operand: Drawn) -> Array:
    # Eighths are the same in float16, so comparing and rounding cannot differ by precision.
    values = np.round(trial.values(*operand.shape) * 16) / 8
    kinds = {"any": values, "positive": np.abs(values) + 0.5, "bool": values > 0}
    return np.asarray(kinds[operand.kind])


def add(name: str, *operands: Drawn | Array | None, outputs: int = 1, **attributes: Any) -> None:
    """`name` is the operator's, and may go on to say which form of it this is."""

    def run(trial: Trial) -> None:
        arrays = {
            f"x{number}": _draw(trial, operand) if isinstance(operand, Drawn) else operand
            for number, operand in enumerate(operands)
            if operand is not None
        }
        varying = [
            f"x{n}" for n, o in enumerate(operands) if isinstance(o, Drawn) and not o.constant
        ]
        inputs = {name: arrays[name] for name in varying}
        names = ["" if operand is None else f"x{n}" for n, operand in enumerate(operands)]
        results = [f"y{number}" for number in range(outputs)]
        node = helper.make_node(name.partition("-")[0], names, results, name, **attributes)
        constants = [numpy_helper.from_array(a, n) for n, a in arrays.items() if n not in inputs]
        untyped = [onnx.ValueInfoProto(name=result) for result in results]
        model = helper.make_model(
            helper.make_graph([node], name, _declared(inputs), untyped, constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        expected = [np.asarray(y) for y in ReferenceEvaluator(model).run(None, inputs)]
        model.graph.ClearField("output")
        model.graph.output.extend(_declared(dict(zip(results, expected))))
        graph = graphs.loaded(model)
        for precision in trial.offers.precisions:
            try:
                got = trial.build(graph, precision=precision).predict(inputs)
            except DeviceError as error:
                if error.kind == "unsupported":
                    raise Skip(f"the device refuses it: {str(error).partition(': ')[2]}") from None
                raise
            trial.same(got, expected, precision)

    CASES.append(Case(f"operator/{name}", run))


def _declared(arrays: dict[str, Array]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(n, type_code(a.dtype), a.shape) for n, a in arrays.items()
    ]


def floats(*values: float) -> Array:
    return np.array(values, np.float32).squeeze()


MAP, ROWS, POSITIVE = given(2, 6, 9, 11), given(3, 5, 7), given(3, 5, 7, kind="positive")
FLAGS = given(3, 5, 7, kind="bool")

add("Conv", MAP, weights(5, 6, 3, 3), weights(5), pads=[1, 1, 1, 1])
add("Conv-1x1", given(2, 24, 7, 7), weights(40, 24, 1, 1))
add("Conv-strided", given(1, 3, 21, 20), weights(8, 3, 7, 7), strides=[2, 2], pads=[3, 3, 3, 3])
add("Conv-uneven", MAP, weights(4, 6, 1, 5), strides=[2, 1], pads=[0, 1, 1, 3])
add("Conv-same", MAP, weights(4, 6, 4, 3), strides=[2, 2], auto_pad="SAME_UPPER")
add("Conv-dilated", MAP, weights(4, 6, 3, 3), dilations=[2, 3], pads=[2, 2, 2, 2])
add("Conv-grouped", MAP, weights(4, 3, 3, 3), weights(4), group=2)
add("Conv-depthwise", MAP, weights(6, 1, 3, 3), weights(6), group=6, pads=[1, 1, 1, 1])
add("Conv-depthwise-widening", MAP, weights(12, 1, 5, 5), group=6, strides=[2, 2])
add("Conv-1d", ROWS, weights(4, 5, 3), pads=[1, 1])
add("ConvTranspose", MAP, weights(6, 4, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1])
add("Gemm", given(3, 37), weights(10, 37), weights(10), transB=1)
add("Gemm-scaled", given(37, 3), given(37, 10), weights(3, 1), transA=1, alpha=0.5, beta=2.0)
add("MatMul", ROWS, weights(7, 9))
add("MatMul-batched", given(2, 3, 5, 7), given(3, 7, 4))
add("Einsum", ROWS, given(3, 7, 4), equation="bij,bjk->bik")

add("MaxPool", MAP, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
add("MaxPool-ceil", MAP, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
add("MaxPool-same", MAP, kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_UPPER")
add("AveragePool", MAP, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
add("AveragePool-with-padding", MAP, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
add("GlobalAveragePool", MAP)
add("GlobalMaxPool", MAP)

add("BatchNormalization", MAP, weights(6), weights(6), weights(6), weights(6, kind="positive"))
add("InstanceNormalization", MAP, weights(6), weights(6))
add("LayerNormalization", ROWS, weights(7), weights(7), epsilon=1e-3)
add("Softmax", given(3, 1001))
add("Softmax-inner-axis", MAP, axis=1)
add("LogSoftmax", ROWS)

for _name in (
    "Relu Sigmoid Tanh HardSwish Softplus Softsign Mish Selu Erf Gelu Exp Neg Abs Floor Ceil Sign "
    "Sin Cos Identity Dropout"
).split():
    add(_name, ROWS)
for _name in ("Sqrt", "Log", "Reciprocal"):
    add(_name, POSITIVE)
add("Gelu-tanh", ROWS, approximate="tanh")
add("LeakyRelu", ROWS, alpha=0.2)
add("Elu", ROWS, alpha=0.7)
add("HardSigmoid", ROWS, alpha=1 / 6)
add("Clip", ROWS, floats(0), floats(1.5))
add("Clip-above-only", ROWS, None, floats(0.5))
add("PRelu", MAP, weights(6, 1, 1))

for _name in ("Add", "Sub", "Mul", "Max", "Min", "Sum", "Greater", "Less", "Equal"):
    add(_name, ROWS, ROWS)
add("Add-by-channel", MAP, weights(6, 1, 1))
add("Mul-by-image", MAP, given(2, 6, 1, 1))
add("Sub-both-broadcast", given(3, 1, 7), given(5, 1))
add("Div", ROWS, POSITIVE)
add("Pow", POSITIVE, floats(1.5))
add("Where", FLAGS, ROWS, given(7))
add("Not", FLAGS)
add("And", FLAGS, FLAGS)
add("Cast", ROWS, to=onnx.TensorProto.INT32)

for _name in ("Mean", "Sum", "Max", "Min", "L2"):
    add(f"Reduce{_name}", MAP, ints(2, 3))
add("ReduceMean-dropping-an-axis", MAP, ints(1), keepdims=0)
add("ReduceMin-of-all", MAP, keepdims=0)
add("ArgMax", ROWS, axis=-1, keepdims=0)
add("TopK", given(4, 3), ints(1), outputs=2)

add("Reshape", MAP, ints(0, -1, 11))
add("Flatten", MAP)
add("Squeeze", given(2, 6, 1, 1), ints(2, 3))
add("Unsqueeze", ROWS, ints(0, -1))
add("Transpose", MAP, perm=[0, 2, 3, 1])
add("Transpose-shuffling", given(2, 3, 4, 5, 6), perm=[0, 2, 1, 3, 4])
add("Concat", MAP, given(2, 3, 9, 11), MAP, axis=1)
add("Concat-last-axis", ROWS, weights(3, 5, 2), axis=-1)
add("Split", MAP, ints(2, 4), outputs=2, axis=1)
add("Slice", MAP, ints(1, -8), ints(5, 99), ints(1, 3), ints(1, 2))
add("Slice-backwards", ROWS, ints(-1), ints(-99), ints(2), ints(-2))
add("Gather", ROWS, ints(4, -2, 0), axis=1)
add("Pad", MAP, ints(0, 0, 1, 2, 0, 0, 3, 0), floats(0.5))
add("Pad-reflecting", MAP, ints(0, 0, 1, 2, 0, 0, 2, 1), mode="reflect")
add("Expand", given(3, 1, 7), ints(2, 3, 5, 7))
add("Tile", ROWS, ints(2, 1, 3))
add("Shape", MAP)
add("Resize-nearest", MAP, None, floats(1, 1, 2, 2), mode="nearest")
add("Resize-linear", MAP, None, None, ints(2, 6, 13, 7), mode="linear")
add("DepthToSpace", given(1, 8, 3, 5), blocksize=2)
add("DFT", given(3, 16, 2))
add("DFT-inverse", given(3, 16, 2), inverse=1)
