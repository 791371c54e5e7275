"""Writes MindIR files in the inline layout, for cases that no export on hand covers."""

import numpy as np

from infer_cli.formats.mindir.schema import ModelProto

FLOAT32, INT64, STRING, BOOL = 1, 7, 8, 9
MARK = b"\n\x050.1.0\x12\tMindSpore"


class Writer:
    def __init__(self, shape):
        self.model = ModelProto(model_version=b"1.3.0")
        self.model.graph.input.add(name=b"x").tensor.add(dims=shape, data_type=FLOAT32)

    def weight(self, array):
        name = b"w%d" % len(self.model.graph.parameter)
        data = np.asarray(array, np.float32).tobytes()
        self.model.graph.parameter.add(
            name=name, dims=array.shape, data_type=FLOAT32, raw_data=data
        )
        return name

    def constant(self, value):
        return self.node("Constant", value=value)

    def node(self, operator, *inputs, **attributes):
        number = len(self.model.graph.node)
        node = self.model.graph.node.add(
            op_type=operator.encode(), input=inputs, output=[b"n%d" % number]
        )
        node.domain = f"Default/layer{number}/{operator}-op".encode()
        for name, value in attributes.items():
            _fill(node.attribute.add(name=name.encode()), value)
        return node.output[0]

    def save(self, path, output):
        self.model.graph.output.add(name=output)
        path.write_bytes(MARK + self.model.SerializeToString())
        return path


def _fill(attribute, value):
    if isinstance(value, tuple):
        attribute.type = 20
        for item in value:
            _fill(attribute.values.add(), item)
    elif isinstance(value, str):
        attribute.type, attribute.s = STRING, value.encode()
    elif isinstance(value, float):
        attribute.type, attribute.f = FLOAT32, value
    else:
        attribute.type, attribute.i = BOOL if isinstance(value, bool) else INT64, int(value)
