"""The fields of MindIR's protobuf messages that inference needs. The parser skips the others."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "number name type", with * after a repeated one's type. Text is declared as bytes,
# so that a name that is not UTF-8 parses alike in every protobuf implementation.
_MESSAGES = {
    "Model": "5 model_version bytes, 7 graph Graph, 8 functions Graph*, "
    "9 preprocessor Preprocessor, 10 little_endian bool, 12 primitives Primitive*",
    "Graph": "1 node Node*, 2 name bytes, 3 parameter Tensor*, 5 input ValueInfo*, "
    "6 output ValueInfo*",
    "Node": "1 input bytes*, 2 output bytes*, 4 op_type bytes, 5 attribute Attribute*, "
    "7 domain bytes",
    "Primitive": "1 name bytes, 2 op_type bytes, 3 attribute Attribute*",
    "ValueInfo": "1 name bytes, 2 tensor Tensor*, 5 attr_info Attribute",
    "Tensor": "1 dims int64*, 2 data_type int32, 7 name bytes, 9 raw_data bytes, "
    "12 external_data External, 16 compression_type int32, "
    "9999 span int64*",  # Not MindSpore's: see detach.py.
    "External": "1 location bytes, 2 offset int64, 3 length int64",
    "Attribute": "1 name bytes, 2 f float, 3 i int64, 4 d double, 5 s bytes, 6 t Tensor, "
    "8 floats float*, 9 doubles double*, 10 ints int64*, 11 strings bytes*, 12 tensors Tensor*, "
    "15 ref_attr_name bytes, 16 type int32, 17 values Attribute*",
    "Preprocessor": "1 op PreprocessOp*",
    "PreprocessOp": "1 input_columns bytes, 2 output_columns bytes, 5 operations bytes",
}


def _message_classes() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="mindir.proto", package="mindir")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, kind in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            if (kind := kind.rstrip("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".mindir.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _message_classes()
ModelProto = _CLASSES["mindir.Model"]
GraphProto = _CLASSES["mindir.Graph"]
TensorProto = _CLASSES["mindir.Tensor"]
