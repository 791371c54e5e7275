"""Seeded checkpoints of each built-in family, from photographs to logits, against its library."""

from pathlib import Path

import numpy as np
import pytest
from common import PHOTOS, cli
from safetensors.numpy import load_file, save_file
from seeded_cases import CASES, assert_close
from seeded_weights import save_checkpoint

import infer_cli as ic

CLASSIFIERS = [name for name, case in CASES.items() if "logits" in case]
# Between them these have every operator that the builders emit, in each of its uses.
ON_EVERY_DEVICE = [
    "timm_tf_mobilenetv3_large_075",
    "timm_mobilenetv4_hybrid_large",
    "timm_tf_efficientnet_lite0",
    "timm_convnextv2_atto",
    "timm_vit_so400m_patch16_siglip_256",
    "timm_deit_tiny_distilled_patch16_224",
    "transformers_swin",
    "transformers_dinov2_swiglu",
    "transformers_clip",
]


def logits(model, device="cpu", precision="fp32"):
    context = ic.Context(device, precision=precision, threads=1)
    options = {"top_k": 5, "exact": True, "scores": "raw", "batch_size": 3}
    results = ic.classify(sorted(PHOTOS.glob("*.jpg")), model, context=context, **options)
    return [[p.score for p in sorted(result.top, key=lambda p: p.index)] for result in results]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_logits_on_the_cpu(name, tmp_path):
    assert_close(logits(save_checkpoint(tmp_path, CASES[name])), CASES[name]["logits"])


@pytest.mark.parametrize("name", ON_EVERY_DEVICE)
def test_logits_on_openvino(name, tmp_path):
    assert_close(logits(save_checkpoint(tmp_path, CASES[name]), "openvino"), CASES[name]["logits"])


@pytest.mark.parametrize("name", ON_EVERY_DEVICE)
def test_logits_on_cuda(name, gpu, tmp_path):
    assert_close(logits(save_checkpoint(tmp_path, CASES[name]), "cuda"), CASES[name]["logits"])


@pytest.mark.parametrize("name", ["timm_convnextv2_atto", "transformers_swin"])
def test_logits_on_cuda_in_float16(name, gpu, tmp_path):
    got = logits(save_checkpoint(tmp_path, CASES[name]), "cuda", "fp16")
    assert_close(got, CASES[name]["logits"], 2e-2)


@pytest.mark.parametrize(
    "name", ["timm_mobilenetv3_small_050", "timm_deit3_small_patch16_224", "timm_convnext_xxlarge"]
)
def test_the_name_alone_is_enough_of_a_config(name, tmp_path):
    bare = CASES[name] | {"files": {"config.json": {"architecture": name.removeprefix("timm_")}}}
    folders = save_checkpoint(tmp_path / "a", bare), save_checkpoint(tmp_path / "b", CASES[name])
    from_name, from_config = (ic.load(folder).to_onnx() for folder in folders)
    assert from_name.graph == from_config.graph


def test_swin_with_the_names_of_early_timm(tmp_path):
    """Each patch merging belonged to the stage before, and buffers were saved with the weights."""
    case = CASES["timm_swin_tiny_patch4_window7_224"]
    path = save_checkpoint(tmp_path, case) / "model.safetensors"
    weights = {name.replace("head.fc", "head"): array for name, array in load_file(path).items()}
    for name in sorted(name for name in weights if "downsample" in name):
        _, stage, rest = name.split(".", 2)
        weights[f"layers.{int(stage) - 1}.{rest}"] = weights.pop(name)
    weights["layers.0.blocks.1.attn_mask"] = np.zeros((64, 49, 49), np.float32)
    weights["layers.0.blocks.0.attn.relative_position_index"] = np.zeros((49, 49), np.int64)
    save_file(weights, path)
    assert_close(logits(tmp_path), case["logits"])


@pytest.mark.parametrize("name, family", [("clip", "CLIP"), ("siglip", "SigLIP")])
def test_a_tower_without_its_preprocessor_gets_its_own_familys_recipe(name, family, tmp_path):
    case = CASES[f"transformers_{name}"]
    Path(save_checkpoint(tmp_path, case), "preprocessor_config.json").unlink()
    assert_close(logits(tmp_path), case["logits"])
    notes = cli("classify", PHOTOS / "cat.jpg", "-m", tmp_path).stderr
    assert f"the recipe is a guess ({family}'s defaults" in notes
