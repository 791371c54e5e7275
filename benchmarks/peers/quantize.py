"""MODEL.onnx PATH OUT.onnx: int8 the usual way, with onnxruntime's own tool on 16 images."""

import sys

from common import images_in, to_batch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

batches = ({"x": to_batch(path)} for path in images_in(sys.argv[2])[:16])


class Reader(CalibrationDataReader):
    def get_next(self):
        return next(batches, None)


quantize_static(
    sys.argv[1],
    sys.argv[3],
    Reader(),
    per_channel=True,
    reduce_range=True,
    activation_type=QuantType.QUInt8,
    weight_type=QuantType.QInt8,
)
