"""Variants that the builders would get wrong, and checkpoints that have no classifier."""

import pytest
from common import PHOTOS, cli
from safetensors.numpy import load_file, save_file
from seeded_cases import CASES, builder_of
from seeded_weights import save_checkpoint

import infer_cli as ic
from infer_cli.models.layers import Layers, UnsupportedArchitecture


def timm(name, **arguments):
    return {"architecture": name, "model_args": arguments}


def build_without_weights(config):
    net = Layers("model", lambda: pytest.fail("the weights would have been downloaded"))
    builder_of(config).build(net, config)


@pytest.mark.parametrize(
    "name",
    """efficientnet_b0_gn efficientnet_b0_g16_evos efficientnet_x_b3 tf_efficientnet_cc_b0_4e
    gc_efficientnetv2_rw_t mobilenetv1_100 mobilenetv5_300m convnext_atto_rms convnext_zepto_rms_ols
    vit_base_patch16_rpn_224 vit_base_patch16_xp_224 vit_base_patch16_rope_224 vit_base_r50_s16_224
    vit_relpos_base_patch16_224 vit_pwee_patch16_reg1_gap_256 vit_base_patch16_dinov3
    swinv2_tiny_window8_256""".split(),
)
def test_a_relative_with_other_layers_is_not_in_the_table(name):
    assert builder_of({"architecture": name}) is None


@pytest.mark.parametrize(
    "config, reason",
    [
        (timm("efficientnet_b0", output_stride=16), "model_args set output_stride"),
        (timm("efficientnet_b0", norm_layer="groupnorm"), "model_args set norm_layer"),
        (timm("mobilenetv3_small_100", pad_type="valid"), "padding is 'valid'"),
        (timm("mobilenetv2_100", act_layer="prelu"), "activation is 'prelu'"),
        (timm("mobilenetv4_conv_small", global_pool=""), "pooling is ''"),
        (timm("convnext_tiny", stem_type="overlap_act"), "model_args set stem_type"),
        (timm("vit_base_patch16_224", qk_norm=True), "model_args set qk_norm"),
        (timm("vit_base_patch16_224") | {"global_pool": "prr"}, "pooling is 'prr'"),
        (timm("vit_base_patch16_224", img_size=96, dynamic_img_size=True), "its input size"),
        (timm("swin_tiny_patch4_window7_224", img_size=256), "do not tile an image of 256 x 256"),
        (timm("swin_tiny_patch4_window7_224", img_size=[224, 448]), "do not tile"),
        (timm("swin_tiny_patch4_window7_224", window_size=[7, 14]), "its window_size"),
        ({"model_type": "swin", "image_size": 200}, "do not tile an image of 200 x 200"),
        ({"model_type": "convnext", "hidden_act": "relu2"}, "activation is 'relu2'"),
        ({"model_type": "clip", "vision_config": {"hidden_act": "laplace"}}, "is 'laplace'"),
    ],
)
def test_a_variant_is_refused_from_its_config_alone(config, reason):
    with pytest.raises(UnsupportedArchitecture, match=reason):
        build_without_weights(config)


@pytest.mark.parametrize(
    "name, config, reason",
    [
        ("vit_tiny_patch16_224", timm("vit_tiny_patch16_224"), "width of another size"),
        ("vit_tiny_patch16_224", timm("vit_tiny_patch16_224", embed_dim=24), "image of 224 x 224"),
        ("vit_small_patch16_224", timm("vit_small_patch16_224", embed_dim=24), "which pooling"),
        ("swin_s3_base_224", timm("swin_s3_base_224", patch_size=2), "its patches are not"),
        ("mobilenetv2_035", timm("efficientnet_b0"), "squeeze-and-excitation"),
        ("swin_s3_base_224", timm("swin_tiny_patch4_window7_224"), "for its size of window"),
        ("mobilenetv3_small_050", timm("mobilenetv3_large_100"), "6 stages, not 7"),
    ],
)
def test_weights_that_belie_the_config_are_refused(name, config, reason, tmp_path):
    weights = save_checkpoint(tmp_path, CASES[f"timm_{name}"]) / "model.safetensors"
    with pytest.raises(UnsupportedArchitecture, match=reason):
        builder_of(config).build(Layers("model", lambda: [weights]), config)


@pytest.mark.parametrize(
    "change, reason",
    [
        ({"vision_config": [1]}, "vision_config is not a table of settings"),
        ({"vision_config": {"image_size": 48, "num_attention_heads": 5}}, "among 5 heads"),
    ],
)
def test_a_broken_config_gets_a_clear_error(change, reason, tmp_path):
    case = CASES["transformers_clip"]
    save_checkpoint(
        tmp_path, case | {"files": {"config.json": case["files"]["config.json"] | change}}
    )
    assert reason in cli("inspect", tmp_path, code=2).stderr


@pytest.mark.parametrize(
    "config",
    [
        {"architecture": "vit_small_patch14_dinov2", "num_classes": 0},
        {"model_type": "swin", "architectures": ["SwinModel"]},
        *(case["files"]["config.json"] for case in CASES.values() if "logits" not in case),
    ],
)
def test_a_backbone_is_known_from_its_config_alone(config):
    with pytest.raises(ic.ModelError, match="has no classification head"):
        build_without_weights(config)


def test_the_command_says_that_a_backbone_has_no_head(tmp_path):
    save_checkpoint(tmp_path, CASES["transformers_dinov2_backbone"])
    message = cli("classify", PHOTOS / "cat.jpg", "-m", tmp_path, code=2).stderr
    assert "has no classification head" in message


@pytest.mark.parametrize("name", ["timm_convnext_tiny", "transformers_siglip"])
def test_a_missing_head_is_noticed_in_the_weights(name, tmp_path):
    path = save_checkpoint(tmp_path, CASES[name]) / "model.safetensors"
    weights = load_file(path).items()
    save_file({k: v for k, v in weights if not k.startswith(("head.fc", "classifier"))}, path)
    with pytest.raises(ic.ModelError, match="has no classification head"):
        ic.load(tmp_path)
