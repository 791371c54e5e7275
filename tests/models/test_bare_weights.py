"""`--arch`: weights as people save them. The expected logits are timm's and torchvision's."""

import argparse
import json
import os
import pickle
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from common import COMMAND, PHOTOS, cli, color_model, records
from model_checks import refusal
from model_folders import RESNET, WEIGHTS, classify, lay_out, timm_config
from PIL import Image
from safetensors.numpy import save_file
from torch_support import assert_same_logits, import_libraries, seeded, timm_network

import infer_cli as ic
from infer_cli.models import timm_defaults
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

pytestmark = pytest.mark.usefixtures("here")

BUILT_IN, NOT_BUILT_IN = "test_resnet", "test_byobnet"


def save(content, path="best.pth", **settings):
    import torch

    torch.save(content, path, **settings)
    return path


def save_safetensors(weights, path="best.safetensors"):
    save_file({name: tensor.numpy() for name, tensor in weights.items()}, path)
    return path


def under(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


def with_head(weights, head, old="fc."):
    return {head + n.removeprefix(old) if n.startswith(old) else n: w for n, w in weights.items()}


def optimizer_state(weights):
    return {"state": {0: {"exp_avg": weights["fc.bias"]}}, "param_groups": [{"lr": 0.1}]}


# Each makes a checkpoint from the weights that are to be used, and from others that are not.
LAYOUTS = {
    "plain": lambda w, _: w,
    "state_dict": lambda w, _: {"epoch": 3, "state_dict": w, "optimizer": optimizer_state(w)},
    "model": lambda w, _: {"model": w, "best": w["fc.bias"][0]},
    "model_state_dict": lambda w, _: {"model_state_dict": w, "classes": ["a", "b"]},
    "an odd key, further down": lambda w, _: {"run": {"fold 1": w}},
    "DataParallel": lambda w, _: {"net": under("module.", w)},
    "torch.compile": lambda w, _: under("_orig_mod.module.", w),
    "one compiled block": lambda w, _: with_head(w, "layer1._orig_mod.", "layer1."),
    "Lightning": lambda w, _: {
        "state_dict": under("model.", w) | {"criterion.weight": w["fc.bias"]},
        "hyper_parameters": {"lr": 0.1},
    },
    "timm's train.py": lambda w, other: {
        "args": argparse.Namespace(model=BUILT_IN),
        "state_dict": other,
        "state_dict_ema": w,
    },
    "torchvision's train.py": lambda w, other: {
        "model": other,
        "model_ema": under("module.", w) | {"n_averaged": w["bn1.num_batches_tracked"]},
    },
    "an average without statistics": lambda w, other: {
        "ema": {name: tensor for name, tensor in other.items() if "running" not in name},
        "model": w,
    },
    "an average inside": lambda w, other: under("a.", other) | under("model_ema.module.", w),
    "a teacher": lambda w, other: {"teacher_model": other, "student": w},
    "a Dropout before the head": lambda w, _: with_head(w, "fc.1."),
    "the wrapper's head": lambda w, _: with_head(under("backbone.", w), "out.1.", "backbone.fc."),
}


@pytest.fixture(scope="module")
def network():
    return timm_network(BUILT_IN)


@pytest.fixture
def best(network):
    """Weights that need no PyTorch, as the arguments of a command."""
    return [save_safetensors(network.state_dict()), "--arch", BUILT_IN]


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_what_people_save(layout, network, export_in_process):
    content = layout(network.state_dict(), timm_network(BUILT_IN, seed=1).state_dict())
    assert_same_logits(ic.load(save(content), arch=BUILT_IN), network)


@pytest.mark.parametrize("name", ["last.ckpt", "model_best.pth.tar", "weights"])
def test_a_pickle_is_known_by_its_content(name, network, export_in_process):
    is_old = name.endswith(".tar")
    save({"state_dict": network.state_dict()}, name, _use_new_zipfile_serialization=not is_old)
    assert_same_logits(ic.load(name, arch=BUILT_IN), network)
    assert "--arch" in refusal(name)


def test_a_choice_among_sets_of_weights_is_announced(network, export_in_process, cache_folder):
    save({"model": network.state_dict(), "model_ema": network.state_dict()})
    assert "using those under 'model_ema'" in cli("inspect", "best.pth", "--arch", BUILT_IN).stderr


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(dtype, export_in_process):
    import torch

    save((network := timm_network(BUILT_IN).to(getattr(torch, dtype))).state_dict())
    assert_same_logits(ic.load("best.pth", arch=BUILT_IN), network.float())


@pytest.mark.parametrize("arch", [BUILT_IN, NOT_BUILT_IN])
def test_classes_and_channels_come_from_the_weights(arch, export_in_process):
    network = timm_network(arch, num_classes=7, in_chans=1)
    graph = ic.load(save(under("model.", network.state_dict())), arch=arch)
    assert (graph.inputs[0].shape[1], graph.outputs[0].shape[1]) == (1, 7)
    assert_same_logits(graph, network)
    assert next(ic.classify(PHOTOS / "cat.jpg", graph)).error is None


def test_a_vit_that_was_trained_at_another_size(export_in_process):
    network = timm_network("test_vit", img_size=48)
    graph = ic.load(save(with_head(network.state_dict(), "head.1.", "head.")), arch="test_vit")
    assert graph.inputs[0].shape == (None, 3, 48, 48)
    assert_same_logits(graph, network)


def test_the_names_of_an_earlier_timm(export_in_process):
    network = timm_network("test_convnext", num_classes=1000)
    weights = with_head(network.state_dict(), "head.", "head.fc.")
    weights = with_head(weights, "norm.", "head.norm.")
    weights = {name.replace("conv_dw", "dwconv"): tensor for name, tensor in weights.items()}
    assert_same_logits(ic.load(save(weights), arch="test_convnext"), network)


def assert_preprocessed_like(transform, *model):
    cli("preprocess", PHOTOS / "cat.jpg", "-m", *model, "--exact", "-o", "fed.npy")
    expected = transform(Image.open(PHOTOS / "cat.jpg")).numpy()
    np.testing.assert_allclose(np.load("fed.npy")[0], expected, atol=1e-5)


def test_torchvisions_network_of_a_name_that_timm_has_too(export_in_process):
    import torch
    from torchvision import models

    network = models.efficientnet_b0()
    network.classifier = torch.nn.Linear(1280, 4, bias=False)
    graph = ic.load(save(seeded(network).state_dict()), arch="efficientnet_b0")
    assert_same_logits(graph, network)
    usual = models.EfficientNet_B0_Weights.DEFAULT.transforms()
    assert_preprocessed_like(usual, "best.pth", "--arch", "efficientnet_b0")


def test_torchvisions_network_with_one_channel_and_a_convolution_for_a_head(export_in_process):
    import torch
    from torchvision import models

    network = models.squeezenet1_1(num_classes=3)
    network.features[0] = torch.nn.Conv2d(1, 64, 3, 2)
    weights = with_head(seeded(network).state_dict(), "features.module.", "features.")
    assert_same_logits(ic.load(save(weights), arch="squeezenet1_1"), network)


def test_torchvisions_vit_at_another_size(export_in_process, monkeypatch):
    from torchvision import models

    def tiny(name, image_size=224, **arguments):
        return models.VisionTransformer(image_size, 32, 1, 2, 8, 8, **arguments)

    monkeypatch.setattr(models, "get_model", tiny)  # The real one has 88 million weights.
    network = seeded(tiny("vit_b_32", 96, num_classes=3))
    graph = ic.load(save(with_head(network.state_dict(), "heads.", "heads.head.")), arch="vit_b_32")
    assert graph.inputs[0].shape == (None, 3, 96, 96)
    assert_same_logits(graph, network)


def test_safetensors_need_no_pytorch(network, without_export):
    weights = under("module.", with_head(network.state_dict(), "fc.1."))
    Path("run").mkdir()
    save_safetensors(weights, "run/model.safetensors")
    assert_same_logits(ic.load("run", arch=BUILT_IN), network)


@pytest.mark.parametrize("arch", [BUILT_IN, "resnet18.a3_in1k", NOT_BUILT_IN])
def test_the_recipe_is_announced_as_a_guess_and_is_timms(arch, export_in_process):
    import timm.data

    network = timm_network(arch)
    model = [save_safetensors(network.state_dict()), "--arch", arch]
    cli("inspect", *model)
    assert f"recipe is a guess (the usual one for {arch})" in cli("inspect", *model).stderr
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert_preprocessed_like(transform, *model)


def test_the_table_is_timms():
    import_libraries()
    import timm

    for row in timm_defaults.table():
        for name in [f"{row.architecture}.{tag}" for tag in row.tags] or [row.architecture]:
            if settings := timm.models.is_model_pretrained(name) and timm.get_pretrained_cfg(name):
                usual = json.loads(json.dumps(vars(settings)))
                assert row.preprocessing.items() <= usual.items(), name
    assert len(timm_defaults.table()) > 500


def test_labels_beside_the_weights_count_and_another_models_config_does_not(best):
    lay_out(".", {"config.json": timm_config("wrong"), "labels.txt": "right\n" * 5})
    done = cli("classify", PHOTOS / "cat.jpg", "-m", *best)
    assert "right" in done.stdout and "the recipe is a guess" in done.stderr


@pytest.mark.parametrize("config", ['{"model_type": "cnn"}', "{,"])
def test_a_training_scripts_config_is_ignored(config, network, without_export):
    save_safetensors(network.state_dict(), "model.safetensors")
    assert_same_logits(ic.load(lay_out(".", {"config.json": config}), arch=BUILT_IN), network)


def test_a_pickle_beside_its_config_needs_no_arch(export_in_process):
    from safetensors.torch import load_file

    lay_out(".", {"config.json": timm_config("bird")})
    save({"state_dict": under("module.", load_file(WEIGHTS))})
    assert classify("best.pth")[0] == classify(lay_out(".", {"model.safetensors": WEIGHTS}))[0]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_code_in_a_pickle_is_not_run(network, export_in_process, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    save({"state_dict": network.state_dict(), "extra": MakesAFolder()})
    message = refusal("best.pth", arch=BUILT_IN)
    assert "mkdir" in message and "state_dict()" in message and not Path("ran").exists()


def test_an_old_pytorch_reads_no_pickle(network, export_in_process, monkeypatch):
    import torch

    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.5.1"))
    assert "only PyTorch 2.11 or later" in refusal(save({"a": 1}), arch=BUILT_IN)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_cut_pickle(is_zip, network, export_in_process):
    os.truncate(save(network.state_dict(), _use_new_zipfile_serialization=is_zip), 100_000)
    assert "best.pth is cut off or damaged" in refusal("best.pth", arch=BUILT_IN)


def without(word, weights):
    return {name: tensor for name, tensor in weights.items() if not name.startswith(word)}


MISTAKES = {
    "another size": (lambda w: w, "resnet18", f"do not fit --arch resnet18.*--arch {BUILT_IN}"),
    "another family": (lambda w: w, NOT_BUILT_IN, f"do not fit --arch.*--arch {BUILT_IN}"),
    "torchvision's": (lambda w: w, "squeezenet1_1", "do not fit --arch.*no features.0.weight"),
    "a misspelt name": (lambda w: w, "resnett18", "did you mean 'resnet18'"),
    "no such name": (lambda w: w, "zzzzzzzzzzzz", "neither timm nor torchvision has"),
    "a misspelt tag": (lambda w: w, "resnet18.a1_in1", "did you mean 'resnet18.a1_in1k'"),
    "no head": (lambda w: without("fc.", w), BUILT_IN, "no classification head"),
    "a lost weight": (lambda w: without("bn1.bias", w), BUILT_IN, "do not fit.*no bn1.bias"),
    "no weights": (lambda w: {"epoch": 3}, BUILT_IN, "holds no weights"),
    "a head of two layers": (
        lambda w: with_head(w, "fc.0.") | {"fc.2.weight": w["fc.weight"]},
        BUILT_IN,
        "several layers, such as fc.0 and fc.2",
    ),
    "a layer after the head": (
        lambda w: under("net.", w) | {"out.weight": w["fc.weight"]},
        BUILT_IN,
        "more than the network and one head, such as out",
    ),
    "a pooling of the wrapper's": (
        lambda w: with_head(under("net.", w), "out.", "net.fc.") | {"gem.p": w["fc.bias"]},
        BUILT_IN,
        "such as gem.p",
    ),
}


@pytest.mark.parametrize("change, arch, pattern", MISTAKES.values(), ids=MISTAKES)
def test_mistakes(change, arch, pattern, network, export_in_process):
    assert re.search(pattern, refusal(save(change(network.state_dict())), arch=arch))


def test_mistakes_are_named_without_the_extra_too(best, without_export):
    assert f"try --arch {BUILT_IN}" in refusal(best[0], arch="resnet50")
    assert "did you mean 'resnet18'? If not, run pip" in refusal(best[0], arch="ResNet-18")
    assert "as in --arch resnet18" in refusal(best[0])
    assert "a name such as resnet18" in refusal(best[0], arch="")


def test_a_model_that_needs_no_arch():
    for model in (color_model("m.onnx"), RESNET):
        assert "needs none" in cli("inspect", model, "--arch", "resnet18", code=2).stderr
    with pytest.raises(ic.ModelError, match="needs none"):
        ic.Classifier(ic.load("m.onnx"), arch="resnet18")


def test_mindspores_checkpoint_keeps_its_hint():
    Path("net.ckpt").write_bytes(b"\n\x10\n\x06weight")
    assert "mindspore.export" in refusal("net.ckpt", arch="resnet18")
    assert "mindspore.export" in refusal(".")


def test_a_folder_of_several_checkpoints():
    assert "name one, as in a.pth" in refusal(lay_out(".", {"a.pth": "", "b.pth": ""}))


def test_every_command_takes_it(best, network):
    import torch

    expected = records(PHOTOS, "-m", *best)
    cli("convert", *best, "-o", "m.onnx")
    assert records(PHOTOS, "-m", "m.onnx") == expected
    assert json.loads(cli("inspect", "m.onnx", "--json").stdout)["recipe"]["guessed"]
    cli("classify", PHOTOS, "-m", *best, "-o", "baseline.jsonl")
    cli("eval", PHOTOS, "-m", *best, "--baseline", "baseline.jsonl")
    cli("bench", PHOTOS, "-m", *best, "--seconds", "0.01")
    np.savez("in.npz", input_0=(images := np.ones((1, 3, 32, 32), np.float32)))
    cli("run", best[0], "in.npz", *best[1:], "-o", "out.npz")
    logits = network(torch.tensor(images)).detach()
    np.testing.assert_allclose(np.load("out.npz")["output_0"], logits, atol=1e-4)
    assert (
        "do not fit --arch resnet18"
        in cli("optimize", best[0], PHOTOS, "--arch", "resnet18", "-o", "fast.onnx", code=2).stderr
    )
    with ic.Classifier(best[0], arch=BUILT_IN) as classifier:
        assert classifier(expected[0]["path"]).index == expected[0]["index"]
    assert next(ic.classify(PHOTOS, best[0], arch=BUILT_IN)).index == expected[0]["index"]


def test_another_process_loads_it_again(best, network):
    """This is how a Spec reaches Ray's actors."""
    spec = pickle.loads(pickle.dumps(resolve(ModelOptions(best[0], arch=BUILT_IN))))
    assert_same_logits(spec.graph, network)


def test_the_service_tells_architectures_apart(best, tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "s"
    command = [*COMMAND, "serve", "--socket", socket]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        try:
            assert "is listening" in service.stderr.readline()
            arguments = [PHOTOS, "--device", f"service:{socket}", "-m", *best]
            assert records(*arguments) == records(PHOTOS, "-m", *best)
            assert "do not fit" in cli("classify", *arguments[:-1], "resnet18", code=2).stderr
        finally:
            service.kill()


def test_resuming_notices_another_arch_that_the_weights_fit():
    model = ["-m", save_safetensors(timm_network("resnet10t").state_dict()), "--arch"]
    job = ["classify", PHOTOS, "-o", "out.jsonl", "--resume", "--recipe", "torchvision", *model]
    cli(*job, "resnet10t")
    cli(*job, "resnet10t")
    assert "another model (or --arch" in cli(*job, "resnet10t.c3_in1k", code=2).stderr
