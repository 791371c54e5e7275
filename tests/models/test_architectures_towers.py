"""The embeddings of backbones, and of image and text towers, against transformers."""

import numpy as np
import pytest
from common import PHOTOS, cli
from seeded_cases import CASES, assert_close, builder_of
from seeded_weights import save_checkpoint

import infer_cli as ic
from infer_cli.formats.draft import Draft
from infer_cli.models.layers import Layers

IMAGES = [name for name, case in CASES.items() if "image_embeddings" in case]
TEXTS = [name for name, case in CASES.items() if "text_embeddings" in case]


def save_tower(name, function, folder):
    """Save a tower as ONNX beside its checkpoint's configs, where it finds its recipe."""
    weights = save_checkpoint(folder, CASES[name]) / "model.safetensors"
    net, config = Layers(name, lambda: [weights]), CASES[name]["files"]["config.json"]
    tensor, embedding = getattr(builder_of(config), function)(net, config)
    net.check_all_used()
    Draft(net, {"input": tensor}, {"embedding": embedding}).save(folder / "tower.onnx")
    return folder / "tower.onnx"


def predict(path, device, array):
    with ic.Model.build(ic.load(path), ic.Context(device, precision="fp32", threads=1)) as model:
        return model.predict([array])[0]


def image_embeddings(name, device, folder):
    path, samples = save_tower(name, "image_embedding", folder), []
    for photo in sorted(PHOTOS.glob("*.jpg")):
        cli(
            "preprocess", photo, "-m", path, "--exact", "-o", sample := folder / f"{photo.stem}.npy"
        )
        samples.append(np.load(sample))
    return predict(path, device, np.concatenate(samples))


def text_embeddings(name, device, folder):
    return predict(save_tower(name, "text_embedding", folder), device, CASES[name]["token_ids"])


@pytest.mark.parametrize("name", IMAGES)
def test_image_embeddings(name, tmp_path):
    assert_close(image_embeddings(name, "cpu", tmp_path), CASES[name]["image_embeddings"])


@pytest.mark.parametrize("device", ["cpu", "openvino"])
@pytest.mark.parametrize("name", TEXTS)
def test_text_embeddings(name, device, tmp_path):
    assert_close(text_embeddings(name, device, tmp_path), CASES[name]["text_embeddings"])


@pytest.mark.parametrize("name", TEXTS)
def test_both_towers_on_cuda(name, gpu, tmp_path):
    case = CASES[name]
    assert_close(image_embeddings(name, "cuda", tmp_path / "image"), case["image_embeddings"])
    assert_close(text_embeddings(name, "cuda", tmp_path / "text"), case["text_embeddings"])
