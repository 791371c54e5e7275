"""Export the smallest member of each mindcv family, with seeded weights and MindSpore's outputs.

    pip install mindspore && pip install --no-deps mindcv && pip install tqdm pyyaml
    python tests/generators/mindcv_families.py FOLDER [MODEL...]
    INFER_CLI_TEST_EXPORTS=FOLDER make test

The files are full-size models, so they are not committed.
"""

import subprocess
import sys
from pathlib import Path

SIZES = {
    "inception_v3": 299,
    "inception_v4": 299,
    "xception": 299,
    "swinv2_tiny_window8": 256,
    "crossvit_9": 240,
    "mobilevit_xx_small": 256,
    "edgenext_xx_small": 256,
    "cmt_tiny": 160,
    "halonet_50t": 256,
}
MODELS = """
    BiT_resnet50 cait_xxs24_224 cmt_tiny coat_lite_tiny coat_tiny convit_tiny convnext_tiny
    convnextv2_atto crossvit_9 densenet121 dpn92 edgenext_xx_small efficientnet_b0
    efficientnet_v2_s ghostnet_050 googlenet halonet_50t hrnet_w32 inception_v3 inception_v4
    mae_b_16_224_finetune mixnet_s mlp_mixer_s_p32 mnasnet_050 mobilenet_v1_025 mobilenet_v2_035_224
    mobilenet_v3_small_075 mobilevit_xx_small nasnet_a_4x1056 pit_ti pnasnet poolformer_s12 pvt_tiny
    pvt_v2_b0 regnet_y_200mf repmlp_t224 repvgg_a0 res2net50 resnest14 resnet18 resnext50_32x4d
    resnetv2_50 rexnet_09 seresnet18 senet154 shufflenet_v1_g3_05 shufflenet_v2_x0_5 skresnet18
    squeezenet1_1 swin_tiny swinv2_tiny_window8 vgg11 visformer_tiny vit_b_32_224 volo_d1 xception
    xcit_tiny_12_p16_224
""".split()


def export_one(folder, name):
    import numpy as np
    from mindspore import ops

    if not hasattr(ops, "ResizeBilinear"):  # mindcv still uses it.
        ops.ResizeBilinear = lambda size: lambda x: ops.ResizeBilinearV2()(x, size)
    from mindcv.models import create_model
    from mindspore_export import export, seed_weights

    rng, side = np.random.default_rng(0), SIZES.get(name, 224)
    net = create_model(name)
    # With larger weights these two saturate their attention, and amplify mere rounding.
    seed_weights(net, rng, 0.3 if name.startswith(("xcit", "visformer")) else 1.5)
    export(net, [rng.normal(size=(1, 3, side, side)).astype(np.float32)], folder / name)


if __name__ == "__main__":
    folder, names = Path(sys.argv[1]), sys.argv[2:] or MODELS
    folder.mkdir(parents=True, exist_ok=True)
    if len(names) == 1:
        export_one(folder, names[0])
    else:  # One process each, since MindSpore can crash on a network that it cannot run.
        for name in names:
            done = subprocess.run([sys.executable, __file__, folder, name], capture_output=True)
            said = [line for line in done.stderr.decode().splitlines() if "Error" in line]
            print(name, said[-1:] if done.returncode else "exported", flush=True)
