"""timm's ImageNet ResNets as MindIR, node for node as MindSpore exports them.

This lets the tests hold MindSpore's answers against a full-size file without installing MindSpore.
"""

import itertools

from mindir_writer import Writer
from safetensors.numpy import load_file

from infer_cli.models.locating import open_model


def write_resnet(name, path):
    weights = load_file(open_model(name, lambda place: place.folder.fetch(place.names)[0]))
    net = Writer((1, 3, 224, 224))

    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        window = {"stride": (1, 1, stride, stride), "pad": (kernel.shape[-1] // 2,) * 4}
        x = net.node("Conv2D", x, net.weight(kernel), pad_mode="pad", **window)
        parts = ("weight", "bias", "running_mean", "running_var")
        x = net.node(
            "BatchNorm", x, *(net.weight(weights[f"{norm}.{p}"]) for p in parts), epsilon=1e-5
        )
        return net.node("TupleGetItem", x, net.constant(0))

    x = net.node("ReLU", unit(b"x", "conv1", "bn1", 2))
    x = net.node("Pad", x, paddings=((0, 0), (0, 0), (1, 1), (1, 1)))
    x = net.node("MaxPool", x, kernel_size=(1, 1, 3, 3), strides=(1, 1, 2, 2), pad_mode="VALID")
    for stage, index in itertools.product(range(1, 5), range(6)):
        if f"{(block := f'layer{stage}.{index}')}.conv1.weight" not in weights:
            continue
        stride, y = 2 if stage > 1 and index == 0 else 1, x
        for n, step in enumerate((1, stride, 1) if name == "resnet50" else (stride, 1), 1):
            y = unit(
                net.node("ReLU", y) if n > 1 else y, f"{block}.conv{n}", f"{block}.bn{n}", step
            )
        if f"{block}.downsample.0.weight" in weights:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = net.node("ReLU", net.node("Add", y, x))
    x = net.node("ReduceMean", x, net.constant((2, 3)))
    x = net.node("MatMul", x, net.weight(weights["fc.weight"]), transpose_b=True)
    return net.save(path, net.node("BiasAdd", x, net.weight(weights["fc.bias"])))
