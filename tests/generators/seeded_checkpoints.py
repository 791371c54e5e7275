"""Record what timm and transformers make of the photographs in test_data/, with seeded weights.

    pip install torch torchvision timm transformers
    PYTHONPATH=tests/helpers python tests/generators/seeded_checkpoints.py

Writes tests/data/seeded_checkpoints.json.xz. For each case it holds the files that the library
saved, the layout from which `seeded_weights` makes the weights, and the outputs of the library
after it has loaded that checkpoint and preprocessed the photographs itself.
"""

import json
import lzma
import re
import tempfile
from pathlib import Path

import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file
from seeded_weights import save_checkpoint, seeded_weights

ROOT = Path(__file__).parents[2]
PHOTOS = [Image.open(path).convert("RGB") for path in sorted((ROOT / "test_data").glob("*.jpg"))]

NARROW = {"channel_multiplier": 0.25}
VIT = {"depth": 2, "mlp_ratio": 2, "img_size": 48}
CONVNEXT = {"depths": (1, 2, 1, 1), "dims": (8, 16, 24, 32)}
SWIN = {"embed_dim": 8, "num_heads": (1, 2, 2, 4), "depths": (2, 2, 2, 2)}
# A name, its model_args, and the side of its input if it takes any. Odd sides try the padding.
TIMM = [
    ("mobilenetv3_small_050", {}, 64),
    ("tf_mobilenetv3_large_075", {"in_chans": 1, "global_pool": "catavgmax"}, 70),
    ("tf_mobilenetv3_small_minimal_100", {}, 67),
    ("mobilenetv3_rw", {}, 64),
    ("mobilenetv2_035", {"global_pool": "max"}, 64),
    ("mobilenetv4_conv_small_035", {}, 64),
    ("mobilenetv4_conv_blur_medium", NARROW, 70),
    ("mobilenetv4_conv_aa_large", NARROW, 70),
    ("mobilenetv4_hybrid_large", NARROW, 96),
    ("efficientnet_b0", NARROW, 64),
    ("tf_efficientnet_lite0", NARROW, 70),
    ("tf_efficientnet_es", NARROW, 64),
    ("tf_efficientnetv2_b0", NARROW, 70),
    ("efficientnetv2_rw_s", NARROW | {"act_layer": "mish", "bn_eps": 0.01}, 64),
    ("convnext_tiny", CONVNEXT, 70),
    ("convnext_atto_ols", CONVNEXT, 70),
    ("convnext_tiny_hnf", CONVNEXT | {"global_pool": "avgmax"}, 64),
    ("convnext_xxlarge", CONVNEXT | {"head_hidden_size": 24}, 64),
    ("convnextv2_atto", CONVNEXT, 64),
    ("vit_tiny_patch16_224", VIT | {"embed_dim": 24, "img_size": (48, 64)}, None),
    ("vit_small_patch16_224", VIT | {"embed_dim": 24, "global_pool": "avgmax"}, None),
    ("vit_base_patch16_clip_quickgelu_224", VIT | {"embed_dim": 48}, None),
    ("vit_so400m_patch16_siglip_256", VIT | {"embed_dim": 64}, None),
    ("vit_wee_patch16_reg1_gap_256", VIT | {"embed_dim": 24}, None),
    ("vit_giant_patch14_reg4_dinov2", VIT | {"embed_dim": 96, "img_size": 42}, None),
    ("deit_tiny_distilled_patch16_224", VIT | {"embed_dim": 24}, None),
    ("deit3_small_patch16_224", {"depth": 2, "mlp_ratio": 0.5}, None),
    ("swin_tiny_patch4_window7_224", SWIN, None),
    ("swin_s3_base_224", SWIN, None),
    ("swin_s3_small_224", SWIN | {"global_pool": "max"}, None),
]

ENCODER = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
DEIT = ENCODER | {"intermediate_size": 32, "image_size": 48, "num_labels": 5}
DINO = ENCODER | {"image_size": 98, "num_labels": 5}
IMAGE = ENCODER | {"intermediate_size": 32, "image_size": 48, "patch_size": 16}
TEXT = ENCODER | {"intermediate_size": 32, "vocab_size": 50, "max_position_embeddings": 8}
TEXT |= {"bos_token_id": 0, "eos_token_id": 30}
PAIR = {"vision_config": IMAGE, "text_config": TEXT, "num_labels": 5}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 2, 1, 1], "num_labels": 5}
WINDOWS = {"embed_dim": 8, "depths": [2, 2, 2], "num_heads": [1, 2, 4], "window_size": 4}
WINDOWS |= {"image_size": 64, "num_labels": 5}
SQUARE = {"height": 48, "width": 48}
TO_DEIT = hf.DeiTImageProcessorPil(size={"height": 56, "width": 56}, crop_size=SQUARE)
TO_DINO = hf.BitImageProcessorPil(size={"shortest_edge": 72}, crop_size={"height": 56, "width": 70})
TO_CLIP = hf.CLIPImageProcessorPil(size={"shortest_edge": 48}, crop_size=SQUARE)
TO_SIGLIP = hf.SiglipImageProcessorPil(size=SQUARE)
TO_CONVNEXT = hf.ConvNextImageProcessorPil(size={"shortest_edge": 64}, crop_pct=0.9)
TO_SWIN = hf.ViTImageProcessorPil(size={"height": 64, "width": 64})
# A class, its config and its processor. A name that ends in _v5 has the weights' names of
# transformers 5. The others have those of version 4, which version 5 still saves by default.
TRANSFORMERS = {
    "convnext": (hf.ConvNextForImageClassification, STAGES, TO_CONVNEXT),
    "convnextv2": (hf.ConvNextV2ForImageClassification, STAGES, TO_CONVNEXT),
    "swin": (hf.SwinForImageClassification, WINDOWS, TO_SWIN),
    "swin_v5": (
        hf.SwinForImageClassification,
        WINDOWS | {"use_absolute_embeddings": True, "layer_norm_eps": 0.01, "hidden_act": "silu"},
        TO_SWIN,
    ),
    "deit_with_teacher": (hf.DeiTForImageClassificationWithTeacher, DEIT, TO_DEIT),
    "deit_v5": (hf.DeiTForImageClassification, DEIT, TO_DEIT),
    "dinov2": (hf.Dinov2ForImageClassification, DINO, TO_DINO),
    "dinov2_swiglu": (hf.Dinov2ForImageClassification, DINO | {"use_swiglu_ffn": True}, TO_DINO),
    "dinov2_v5": (hf.Dinov2ForImageClassification, DINO | {"use_swiglu_ffn": True}, TO_DINO),
    "clip": (hf.CLIPForImageClassification, PAIR, TO_CLIP),
    "siglip": (hf.SiglipForImageClassification, PAIR, TO_SIGLIP),
    "dinov2_backbone": (hf.Dinov2Model, DINO, TO_DINO),
    "clip_pair": (hf.CLIPModel, PAIR | {"projection_dim": 16}, TO_CLIP),
    "clip_early_pair": (
        hf.CLIPModel,
        PAIR | {"projection_dim": 16, "text_config": TEXT | {"eos_token_id": 2}},
        TO_CLIP,
    ),
    "clip_vision_v5": (hf.CLIPVisionModel, IMAGE, TO_CLIP),
    "siglip_pair": (hf.SiglipModel, PAIR, TO_SIGLIP),
    "siglip_vision": (hf.SiglipVisionModel, IMAGE, TO_SIGLIP),
}
# Texts that end at different places, are padded with their end token, and fall short of the limit.
TOKEN_IDS = [[0, 7, 30, 30, 30, 30], [0, 41, 9, 41, 5, 30], [0, 3, 4, 30, 1, 1]]

# Small values before the first norm, so that a wrong epsilon shows.
FIRST_LAYERS = r"patch_embed\w*\.(proj|weight|bias)|stem\.0|_token|pos_embed|_embedding"


def layout_of(tensors):
    """Choose values that leave no branch silent, as fresh zeros and tiny layer scales would."""
    layout = {}
    for name, tensor in tensors.items():
        shape = list(tensor.shape)
        if not tensor.is_floating_point():
            continue
        if re.search("grn|bias_table|latent|probe", name):
            middle, spread = 0, 1
        elif name.endswith("weight") and len(shape) > 1:
            middle, spread = 0, (3 / tensor[0].numel()) ** 0.5
        elif re.search("(weight|running_var|gamma|lambda1|scale_parameter)$", name):
            middle, spread = 0.9, 0.4
        else:
            middle, spread = 0, 0.3
        spread *= 0.02 if re.search(FIRST_LAYERS, name) else 1
        layout[name] = [shape, middle, round(spread, 5)]
    return layout


def fit_batch_norms(model, layout, images):
    """Scale each batch norm's statistics to its input, or the image's signal would fade away."""
    weights = seeded_weights(layout)
    model.load_state_dict({name: torch.tensor(x) for name, x in weights.items()}, strict=False)

    def fit(name, layer, x):
        power = float(x.square().mean())
        for part, factor in (("running_var", power), ("running_mean", power**0.5)):
            getattr(layer, part).mul_(factor)
            shape, *values = layout[f"{name}.{part}"]
            layout[f"{name}.{part}"] = [shape, *(float(f"{x * factor:.3g}") for x in values)]

    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_pre_hook(lambda layer, x, name=name: fit(name, layer, x[0]))
    model.eval()(images)


def json_files(folder):
    return {path.name: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}


def timm_images(model):
    settings = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(**settings)
    mode = "L" if settings["input_size"][0] == 1 else "RGB"
    return torch.stack([transform(photo.convert(mode)) for photo in PHOTOS])


def narrowed(name, arguments):
    """Create a model. Few of timm's take `channel_multiplier`, so this narrows them by force."""
    arguments, builder = dict(arguments), timm.models._efficientnet_builder
    factor, usual = arguments.pop("channel_multiplier", 1), builder.EfficientNetBuilder.__init__

    def narrow(self, *given, **more):
        usual(self, *given, **more)
        rounded = self.round_chs_fn
        self.round_chs_fn = lambda count: builder.make_divisible(rounded(count) * factor)

    builder.EfficientNetBuilder.__init__ = narrow if factor != 1 else usual
    try:
        return timm.create_model(name, **arguments)
    finally:
        builder.EfficientNetBuilder.__init__ = usual


def timm_case(folder, name, arguments, side):
    model = narrowed(name, {"num_classes": 5} | arguments)
    data = {"input_size": (model.in_chans, side, side)} if side else None
    timm.models._hub.save_config_for_hf(model, folder / "config.json", data_config=data)
    case = {"files": json_files(folder), "layout": layout_of(model.state_dict())}

    def load(**more):
        narrowing = {key: value for key, value in arguments.items() if key in NARROW}
        return narrowed(f"local-dir:{folder}", narrowing | more).eval()

    model = load()
    fit_batch_norms(model, case["layout"], images := timm_images(model))
    save_checkpoint(folder, case)
    return case | {"logits": load(pretrained=True)(images).tolist()}


def transformers_case(folder, name, kind, settings, processor):
    kind(kind.config_class(**settings)).save_pretrained(
        folder, save_original_format=not name.endswith("_v5")
    )
    processor.save_pretrained(folder)
    layout = layout_of(load_file(folder / "model.safetensors"))
    save_checkpoint(folder, case := {"files": json_files(folder), "layout": layout})
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"], report
    images = processor(PHOTOS, return_tensors="pt")["pixel_values"]
    if "Classification" in kind.__name__:
        return case | {"logits": model(images).logits.tolist()}
    if "pair" not in name:
        return case | {"image_embeddings": model(images).pooler_output.tolist()}
    return case | {
        "image_embeddings": model.get_image_features(images).pooler_output.tolist(),
        "token_ids": TOKEN_IDS,
        "text_embeddings": model.get_text_features(torch.tensor(TOKEN_IDS)).pooler_output.tolist(),
    }


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    cases = {}
    for row in TIMM:
        with tempfile.TemporaryDirectory() as scratch:
            cases[f"timm_{row[0]}"] = timm_case(Path(scratch), *row)
    for key, row in TRANSFORMERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            cases[f"transformers_{key}"] = transformers_case(Path(scratch), key, *row)
    packed = lzma.compress(json.dumps(cases).encode())
    (ROOT / "tests/data/seeded_checkpoints.json.xz").write_bytes(packed)
