"""Try architectures that are not built in, and compare their logits with their own library's.

    pip install ".[export]"
    python benchmarks/exports.py [NAME ...]

A name is timm's, or starts with `transformers:` or `torchvision:`. By default it tries the smallest
of many families. Each gets seeded weights, is saved as its library saves it, and is loaded with an
empty cache. The error is that of the three test photographs, as a share of the largest logit.
"""

import logging
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from PIL import Image

import infer_cli as ic

PHOTOS = sorted((Path(__file__).parents[1] / "test_data").glob("*.jpg"))
TIMM = """beit_base_patch16_224 cait_xxs24_224 coatnet_nano_rw_224 convmixer_1024_20_ks9_p14
    crossvit_tiny_240 davit_tiny densenet121 dla34 edgenext_xx_small efficientformerv2_s0
    efficientvit_b0 eva02_tiny_patch14_224 fastvit_t8 focalnet_tiny_srf ghostnet_050
    hrnet_w18_small inception_v3 levit_128s maxvit_rmlp_pico_rw_256 mixer_s32_224 mobilevit_xxs
    nf_regnet_b0 poolformer_s12 pvt_v2_b0 regnety_002 repvgg_a0 resnetv2_18
    swinv2_tiny_window8_256 tiny_vit_5m_224 xcit_nano_12_p16_224
    convit_tiny gcvit_xxtiny halonet26t hiera_tiny_224 mambaout_femto"""
TRANSFORMERS = "beit bit cvt levit mobilenet_v2 mobilevit poolformer regnet segformer swinv2"
TORCHVISION = """convnext_tiny densenet121 efficientnet_b0 googlenet mobilenet_v2
    mobilenet_v3_small regnet_y_400mf shufflenet_v2_x0_5 squeezenet1_1 swin_t vgg11 vit_b_32"""
NAMES = TIMM.split() + [f"transformers:{name}" for name in TRANSFORMERS.split()]
NAMES += [f"torchvision:{name}" for name in TORCHVISION.split()]


def photographs(size):
    pixels = np.stack([Image.open(path).convert("RGB").resize(size[::-1]) for path in PHOTOS])
    return torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / 64 - 2


def seeded(network, side):
    """Wake the branches that start at zero, and give batch norms the statistics of real images."""
    with torch.no_grad():
        for name, tensor in network.named_parameters():
            is_scale = not name.endswith("bias") and tensor.numel() == max(tensor.shape, default=1)
            if tensor.abs().max() < 1e-3:
                tensor.uniform_(0.1, 0.3) if is_scale else tensor.normal_(0, 0.02)
        network.eval()
        for layer in network.modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
                layer.train().momentum = 1.0
        images = photographs((side, side))
        network(torch.cat([images, images.flip(2), -images, torch.randn_like(images)]))
    return network.eval()


def save(name, folder):
    """Return a function that gives the library's logits, and the arguments that load the model."""
    library, _, name = name.rpartition(":")
    if library == "transformers":
        config = transformers.AutoConfig.for_model(name, num_labels=10, architectures=[])
        network = transformers.AutoModelForImageClassification.from_config(config)
        seeded(network, getattr(config, "image_size", 224)).save_pretrained(folder)
        return lambda images: network(images).logits, {"model": folder}
    if library == "torchvision":
        more = {"transform_input": True, "init_weights": False} if name == "googlenet" else {}
        network = seeded(torchvision.models.get_model(name, num_classes=10, **more), 224)
        torch.save(network.state_dict(), folder / "best.pth")
        return network, {"model": folder / "best.pth", "arch": name}
    network = timm.create_model(name, num_classes=10)
    seeded(network, network.pretrained_cfg["input_size"][1])
    timm.models._hub.save_for_hf(network, folder, safe_serialization=True)
    return network, {"model": folder}


def works(name, folder):
    torch.manual_seed(0)
    predict, arguments = save(name, folder)
    start = time.perf_counter()
    try:
        graph = ic.load(**arguments)
    except ic.Error as error:
        print(f"{name:34} {error}", flush=True)
        return False
    seconds, (batch, _, *size) = time.perf_counter() - start, graph.inputs[0].shape
    images = photographs(size)
    with ic.Model.build(graph, ic.Context("cpu")) as model, torch.no_grad():
        got = np.concatenate([model.predict([x.numpy()])[0] for x in images.split(batch or 3)])
        expected = predict(images).numpy()
    error = np.abs(got - expected).max() / np.abs(expected).max()
    print(f"{name:34} error {error:.0e}  batch {batch or 'any':3}  {seconds:3.0f} s", flush=True)
    return error <= 1e-3


logging.getLogger("infer_cli").setLevel(logging.ERROR)
transformers.logging.disable_progress_bar()
outcomes = []
for name in sys.argv[1:] or NAMES:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["INFER_CLI_CACHE"] = f"{scratch}/cache"
        (folder := Path(scratch, "model")).mkdir()
        outcomes.append(works(name, folder))
print(f"{sum(outcomes)} of {len(outcomes)} work")
