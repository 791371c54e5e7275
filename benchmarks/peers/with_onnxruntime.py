"""MODEL.onnx PATH: one session with default settings, one image after another."""

import sys

import onnxruntime
from common import images_in, to_batch

session = onnxruntime.InferenceSession(sys.argv[1])
for path in images_in(sys.argv[2]):
    (logits,) = session.run(None, {"x": to_batch(path)})
    print(f"{path}\t{logits.argmax()}")
