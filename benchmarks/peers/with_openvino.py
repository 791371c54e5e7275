"""MODEL.onnx PATH: OpenVINO in fp32, tuned for throughput, fed through its asynchronous queue."""

import sys

import openvino
from common import images_in, to_batch

core = openvino.Core()
graph = core.read_model(sys.argv[1])
graph.reshape([1, 3, 224, 224])
hints = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
requests = openvino.AsyncInferQueue(core.compile_model(graph, "CPU", hints))
classes = dict.fromkeys(images_in(sys.argv[2]))


def finished(request, path):
    classes[path] = request.get_output_tensor().data.argmax()


requests.set_callback(finished)
for path in list(classes):
    requests.start_async(to_batch(path), path)
requests.wait_all()
for path, index in classes.items():
    print(f"{path}\t{index}")
