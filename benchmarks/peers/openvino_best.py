"""MODEL.onnx PATH: openvino_tuned.py, with all that a user could easily add to it.

That is OpenVINO's model cache, simplejpeg, a SIMD resize of just the crop, and batches of four
where the processor has AMX. Nothing checks that bfloat16 or these pixels keep the answers.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import simplejpeg
from common import MEAN, STD, images_in
from cykooz_resizer import (
    CropBox,
    FilterType,
    ImageData,
    PixelType,
    ResizeAlg,
    ResizeOptions,
    Resizer,
)

BATCH = 4 if "amx_bf16" in Path("/proc/cpuinfo").read_text() else 1
resizer = Resizer()


def pixels(path):
    decoded = simplejpeg.decode_jpeg(path.read_bytes(), min_height=470, min_width=470)
    height, width = decoded.shape[:2]
    side = min(height, width) * 224 / 235
    box = CropBox((width - side) / 2, (height - side) / 2, side, side)
    options = ResizeOptions(ResizeAlg.convolution(FilterType.catmull_rom), crop_box=box)
    resized = ImageData(224, 224, PixelType.U8x3)
    resizer.resize(ImageData(width, height, PixelType.U8x3, decoded.tobytes()), resized, options)
    return np.frombuffer(resized.get_buffer(), np.uint8).reshape(224, 224, 3)


def batch_of(paths):
    pictures = [pixels(path) for path in paths]
    return np.stack(pictures + pictures[-1:] * (BATCH - len(paths)))


paths = images_in(sys.argv[2])
groups = [paths[start : start + BATCH] for start in range(0, len(paths), BATCH)]
with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
    batches = pool.imap(batch_of, groups, chunksize=4 // BATCH)

    import openvino

    core = openvino.Core()
    core.set_property({"CACHE_DIR": f"{sys.argv[1]}.cache"})
    model = core.read_model(sys.argv[1])
    model.reshape([BATCH, 3, 224, 224])
    steps = openvino.preprocess.PrePostProcessor(model)
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    steps.input().preprocess().convert_element_type().mean(list(255 * MEAN)).scale(list(255 * STD))
    compiled = core.compile_model(steps.build(), "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    queue, answers = openvino.AsyncInferQueue(compiled), {}

    def finished(request, group):
        answers.update(zip(group, request.get_output_tensor().data.argmax(1)))

    queue.set_callback(finished)
    for group, batch in zip(groups, batches):
        queue.start_async(batch, group)
    queue.wait_all()
for path in paths:
    print(path, answers[path], sep="\t")
