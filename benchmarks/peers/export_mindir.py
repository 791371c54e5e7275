"""OUT.mindir: timm's ResNet-50 weights in a MindSpore network, exported for one image."""

import sys

import mindspore
import numpy as np
from huggingface_hub import hf_hub_download
from mindspore import nn
from safetensors.numpy import load_file

WEIGHTS = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))


def take(name):
    return mindspore.Tensor(WEIGHTS[name])


def unit(conv, norm, stride=1):
    outputs, inputs, side, _ = (kernel := take(f"{conv}.weight")).shape
    statistics = (take(f"{norm}.{p}") for p in ("weight", "bias", "running_mean", "running_var"))
    return nn.SequentialCell(
        nn.Conv2d(inputs, outputs, side, stride, "pad", side // 2, weight_init=kernel),
        nn.BatchNorm2d(outputs, 1e-5, 0.9, True, *statistics),
    )


class Bottleneck(nn.Cell):
    def __init__(self, name, stride, first):
        super().__init__()
        a, b, c = (
            unit(f"{name}.conv{n}", f"{name}.bn{n}", stride if n == 2 else 1) for n in (1, 2, 3)
        )
        self.main = nn.SequentialCell(a, nn.ReLU(), b, nn.ReLU(), c)
        self.side = (
            unit(f"{name}.downsample.0", f"{name}.downsample.1", stride) if first else nn.Identity()
        )

    def construct(self, x):
        return mindspore.ops.relu(self.main(x) + self.side(x))


class Mean(nn.Cell):
    def construct(self, x):
        return x.mean((2, 3))


cells = [unit("conv1", "bn1", 2), nn.ReLU(), nn.Pad(((0, 0), (0, 0), (1, 1), (1, 1)))]
cells.append(nn.MaxPool2d(3, 2))
for stage, depth in enumerate((3, 4, 6, 3), 1):
    for n in range(depth):
        cells.append(Bottleneck(f"layer{stage}.{n}", 2 if stage > 1 and not n else 1, not n))
cells += [Mean(), nn.Dense(2048, 1000, take("fc.weight"), take("fc.bias"))]
mindspore.set_context(mode=mindspore.GRAPH_MODE)
example = mindspore.Tensor(np.zeros((1, 3, 224, 224), np.float32))
network = nn.SequentialCell(cells).set_train(False)
mindspore.export(network, example, file_name=sys.argv[1], file_format="MINDIR")
