"""Save tiny checkpoints with timm and transformers, and record their logits for a seeded input.

    pip install torch torchvision timm transformers
    python tests/generators/checkpoints.py tests/data/checkpoints

With `--all` after the folder, it saves every architecture of timm's ResNet class instead, with one
block in each stage. Those are too large to commit: test them with INFER_CLI_TEST_EXPORTS=FOLDER.
"""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from safetensors.torch import save_file

NARROW = {"layers": (1, 2, 1, 1), "channels": (4, 4, 8, 8), "stem_width": 4, "num_classes": 5}
TIMM = {
    "resnet18": NARROW | {"global_pool": "catavgmax", "in_chans": 1},
    "resnet26t": NARROW | {"output_stride": 8, "act_layer": "silu"},
    "resnet18d": NARROW | {"output_stride": 16},
    "seresnext26d_32x4d": NARROW | {"cardinality": 2, "base_width": 32},
    "ecaresnet26t": NARROW,
    "resnetblur50d": NARROW,
    "resnetaa34d": NARROW,
    "resnetrs50": NARROW,
}
RESNET = {"embedding_size": 4, "hidden_sizes": [8, 8, 16], "depths": [1, 2, 1], "num_labels": 5}
VIT = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 5}
VIT |= {"intermediate_size": 16, "image_size": 45, "num_labels": 5}
TRANSFORMERS = {
    "resnet_basic": transformers.ResNetConfig(
        **RESNET, layer_type="basic", downsample_in_first_stage=True, hidden_act="gelu"
    ),
    "resnet_v1": transformers.ResNetConfig(**RESNET, downsample_in_bottleneck=True),
    "vit": transformers.ViTConfig(**VIT),
    "vit_sharded_bfloat16": transformers.ViTConfig(
        **VIT, qkv_bias=False, hidden_act="gelu_new", layer_norm_eps=0.01
    ),
}


def seeded(model, dtype=torch.float16):
    """Fresh models have zeros and ones that would hide a wrong layer."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim > 1:
            tensor.normal_(0, (2 / tensor[0].numel()) ** 0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.5, 1.2)
        else:
            tensor.normal_(0, 0.2)
        tensor.copy_(tensor.to(dtype))
    return model.eval()


def record(folder, predict, channels=3, side=45):
    x = np.random.default_rng(0).integers(-8, 8, (2, channels, side, side)).astype(np.float32) / 4
    with torch.inference_mode():
        np.savez_compressed(f"{folder}.npz", input_0=x, output_0=predict(torch.tensor(x)).numpy())


def save_timm(folder, name, arguments, side):
    model = seeded(timm.create_model(name, **arguments))
    folder.mkdir(parents=True, exist_ok=True)
    timm.models._hub.save_config_for_hf(model, folder / "config.json", model_args=arguments)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config) + "\n")
    save_file({k: v.half() for k, v in model.state_dict().items()}, folder / "model.safetensors")
    record(folder, model, arguments.get("in_chans", 3), side)


root = Path(sys.argv[1])
if "--all" in sys.argv:
    # That one cannot be made shallow, and at its depth seeded weights amplify mere rounding.
    for name in timm.list_models(module="resnet", exclude_filters="ecaresnet101d_pruned"):
        arguments = {} if "pruned" in name else {"layers": (1, 1, 1, 1), "num_classes": 5}
        save_timm(root / name, name, arguments, 64)
    sys.exit()
for name, arguments in TIMM.items():
    save_timm(root / f"timm_{name}", name, arguments, 64 if "aa" in name else 45)
for name, config in TRANSFORMERS.items():
    dtype = torch.bfloat16 if "bfloat16" in name else torch.float16
    model = seeded(transformers.AutoModelForImageClassification.from_config(config), dtype)
    record(root / f"transformers_{name}", lambda x, model=model: model(x).logits)
    shard = "5KB" if "sharded" in name else "1GB"
    model.to(dtype).save_pretrained(root / f"transformers_{name}", max_shard_size=shard)
