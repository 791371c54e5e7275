"""MODEL.mindir PATH: MindSpore in graph mode, with its own image steps."""

import os
import sys

# With AVX-512, MindSpore's oneDNN falls back to a reference convolution that is 40 times slower.
os.environ.setdefault("DNNL_MAX_CPU_ISA", "AVX2")

import mindspore
import numpy as np
from common import MEAN, STD, images_in
from mindspore.dataset import vision

mindspore.set_context(mode=mindspore.GRAPH_MODE)
network = mindspore.nn.GraphCell(mindspore.load(sys.argv[1]))
normalize = vision.Normalize((255 * MEAN).tolist(), (255 * STD).tolist())
chain = [vision.Decode(), vision.Resize(256), normalize, vision.CenterCrop(224), vision.HWC2CHW()]
for path in images_in(sys.argv[2]):
    data = np.fromfile(path, np.uint8)
    for transform in chain:
        data = transform(data)
    print(f"{path}\t{network(mindspore.Tensor(data[None])).asnumpy().argmax()}")
