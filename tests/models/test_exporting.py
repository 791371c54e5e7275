"""Checkpoints that are not built in. The subprocess's work is done in the test's own process."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from common import PHOTOS, cli
from model_checks import refusal
from model_folders import RESNET, VIT, WEIGHTS, classify, lay_out, timm_config
from PIL import Image
from safetensors.numpy import load_file, save_file
from torch_support import assert_same_logits, seeded, timm_network

import infer_cli as ic
from infer_cli.models.exporting import launching
from infer_cli.support import cache
from infer_cli.support.notes import collecting

pytestmark = pytest.mark.usefixtures("here", "cache_folder")

TINY_RESNET = {"layers": [1, 1, 1, 1], "channels": [4, 4, 4, 4]}
VARIANT = {"block_args": {"attn_layer": "se"}}
BEIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
BEIT |= {"intermediate_size": 8, "image_size": 32, "use_relative_position_bias": True}


def save_timm(folder, network, pickled=False, **config):
    from timm.models._hub import save_for_hf

    save_for_hf(network, folder, model_config=config, safe_serialization=not pickled)
    return Path(folder)


def save_beit(folder):
    import transformers

    config = transformers.BeitConfig(**BEIT, id2label=dict.fromkeys(range(5), "bird"))
    network = seeded(transformers.BeitForImageClassification(config))
    network.save_pretrained(folder)
    return network


def edit_config(folder, **changes):
    lay_out(folder, {"config.json": json.loads(Path(folder, "config.json").read_text()) | changes})


@pytest.fixture
def network(export_in_process):
    """A tiny network that is not built in, saved in the folder m."""
    save_timm("m", network := timm_network("resnet18", **TINY_RESNET, **VARIANT))
    return network


def test_a_timm_checkpoint_brings_its_recipe_and_labels(export_in_process, hub):
    import timm.data
    import torch

    network = timm_network("test_byobnet")
    hub.publish(save_timm("files", network, label_names=[*"abcde"]))
    with collecting() as notes:
        graph = ic.load("hf:org/repo")
    assert "exporting hf:org/repo to ONNX" in notes[-1]
    assert (graph.inputs[0].shape, graph.outputs[0].shape) == ((None, 3, 160, 160), (None, 5))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        (expected,) = network(transform(Image.open(PHOTOS / "cat.jpg"))[None]).numpy()
    with collecting() as notes:
        (result,) = ic.classify(PHOTOS / "cat.jpg", "hf:org/repo", scores="raw", exact=True)
    assert (result.label, notes) == ("abcde"[expected.argmax()], [])
    assert result.score == pytest.approx(expected.max(), abs=1e-4)


def test_a_transformers_checkpoint_is_exported_at_its_processors_size(export_in_process):
    import transformers

    config = transformers.RegNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], groups_width=4, id2label={0: "a", 1: "a"}
    )
    network = seeded(transformers.RegNetForImageClassification(config))
    network.save_pretrained("my model", max_shard_size="2KB")
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 40}}
    lay_out("my model", {"preprocessor_config.json": processor})
    assert ic.load("my model").inputs[0].shape == (None, 3, 40, 40)
    assert_same_logits(ic.load("my model"), network)
    record, notes = classify("my model")
    assert (record["label"], notes) == ("a", "")


def test_a_variant_that_a_builder_refuses_is_exported(network):
    assert_same_logits(graph := ic.load("m"), network)
    assert graph.summary["producer"].startswith("pytorch")


@pytest.mark.parametrize("variant", [{}, VARIANT], ids=["built in", "exported"])
def test_a_repository_with_only_pickled_weights(variant, export_in_process, hub):
    network = timm_network("resnet18", **TINY_RESNET, **variant)
    folder = save_timm("files", network, pickled=True)
    hub.publish(lay_out(folder, {"training_args.bin": "", "optimizer.pt": ""}))
    assert_same_logits(ic.load("hf:org/repo"), network)
    assert hub.downloaded == {"config.json", "pytorch_model.bin"}


def test_a_config_with_only_the_architecture_and_its_pooling(export_in_process):
    network = timm_network("test_nfnet", global_pool="max")
    config = {"architecture": "test_nfnet", "global_pool": "max"}
    lay_out(save_timm("m", network), {"config.json": config})
    assert_same_logits(ic.load("m"), network)


def test_pickled_shards(export_in_process):
    import torch

    weights = [*save_beit("m").state_dict().items()]
    Path("m/model.safetensors").unlink()
    for number in (1, 2):
        torch.save(dict(weights[number - 1 :: 2]), f"m/pytorch_model-0000{number}-of-00002.bin")
    assert_same_logits(ic.load("m"), save_beit("again"))


def test_safetensors_win_over_pickles(without_export):
    files = {"config.json": timm_config("a"), "model.safetensors": WEIGHTS, "pytorch_model.bin": ""}
    record, notes = classify(lay_out("m", files))
    assert (record["label"], notes) == ("a", "")


def test_a_kernel_that_a_config_names_is_not_fetched(export_in_process):
    network = save_beit("m")
    edit_config("m", attn_implementation="org/repo", _attn_implementation_internal="org/repo")
    assert_same_logits(ic.load("m"), network)


def test_weights_that_transformers_misses_or_leaves_are_named(export_in_process):
    network, weights = save_beit("m"), load_file(path := "m/model.safetensors")
    save_file(weights | {"unknown.weight": np.ones(1, np.float32)}, path)
    with collecting() as notes:
        assert_same_logits(ic.load("m"), network)
    assert "such as unknown.weight" in notes[-1]
    save_file({k: v for k, v in weights.items() if k != "classifier.weight"}, path)
    assert "no classifier.weight, and may be a feature extractor" in refusal("m")
    save_file(weights | {"classifier.bias": np.ones(3, np.float32)}, path)
    assert "the shape of classifier.bias is [3], where the network's is [5]" in refusal("m")


@pytest.mark.parametrize(
    "source, change, words",
    [
        (RESNET, {"architecture": "test_byobnet", "model_args": {}}, "do not fit its config.json"),
        (RESNET, {"architecture": "newnet"}, "has no newnet"),
        (RESNET, {"architecture": "hf-hub:org/repo"}, "has no hf-hub:org/repo"),
        (RESNET, {"model_args": {"colour": 1}}, "colour"),
        (VIT, {"model_type": "newnet"}, "has no newnet"),
        (VIT, {"model_type": "bert", "architectures": None}, "is no image classifier"),
    ],
)
def test_what_the_libraries_refuse(source, change, words, export_in_process):
    edit_config(shutil.copytree(source, "m"), **change)
    assert words in cli("inspect", "m", code=2).stderr


@pytest.mark.parametrize(
    "config, words",
    [
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "is never run"),
        ({"model_type": "llama", "architectures": ["LlamaForCausalLM"]}, "no image classifier"),
        ({"model_type": "beit", "quantization_config": {"bits": 4}}, "quantised"),
        ({"architecture": "densenet121", "num_classes": 0}, "feature extractor"),
        ({"learning_rate": 0.1}, "--arch"),
    ],
)
@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_what_is_refused_before_its_weights_are_downloaded(config, words, weights, hub):
    hub.publish(lay_out("files", {"config.json": config, weights: WEIGHTS, "mine.py": ""}))
    assert words in refusal("hf:org/repo")
    assert hub.downloaded == {"config.json"}


@pytest.mark.parametrize(
    "files, path, arch",
    [
        ({"config.json": {"model_type": "beit"}, "model.safetensors": WEIGHTS}, "", None),
        ({"config.json": timm_config("a"), "pytorch_model.bin": WEIGHTS}, "", None),
        ({"best.safetensors": WEIGHTS}, "/best.safetensors", "densenet121"),
        ({"best.pth": WEIGHTS}, "/best.pth", "resnet18"),
        ({"last.ckpt": WEIGHTS}, "", "resnet18"),
    ],
)
def test_without_the_extra_no_weights_are_downloaded(files, path, arch, hub, without_export):
    hub.publish(lay_out("files", files))
    assert 'pip install ".[export]"' in refusal(f"hf:org/repo{path}", arch=arch)
    assert hub.downloaded <= {"config.json"}


def patch_forward(monkeypatch, network, change):
    """Make every network of this class give `change(images, logits)`."""
    forward = type(network).forward
    monkeypatch.setattr(type(network), "forward", lambda self, x: change(x, forward(self, x)))


def test_a_graph_that_is_right_only_at_the_traced_batch_size_gets_a_fixed_one(network, monkeypatch):
    # Tracing takes the length as a constant.
    patch_forward(monkeypatch, network, lambda x, logits: logits * len(x) / x.shape[0])
    with collecting() as notes:
        graph = ic.load("m")
    assert graph.inputs[0].shape[0] == 1 and "one image at a time" in notes[-1]
    assert_same_logits(graph, network, batch=1)
    assert [result.error for result in ic.classify(PHOTOS, "m")] == [None] * 3


def test_a_wrong_export_is_refused_and_not_cached(network, monkeypatch, cache_folder):
    # Tracing takes this value as a constant, too.
    patch_forward(monkeypatch, network, lambda x, logits: logits + x[0, 0, 0, 0].item())
    assert "logits differ from PyTorch's" in refusal("m")
    assert not list(cache_folder.rglob("*.onnx"))


def test_weights_that_give_nan(network):
    network.state_dict()["fc.bias"][0] = float("nan")
    assert "gives NaN or infinity in PyTorch itself" in refusal(save_timm("m", network))


def test_running_out_of_memory(network, monkeypatch):
    import torch

    patch_forward(monkeypatch, network, lambda x, logits: torch.empty(2**60, dtype=torch.uint8))
    assert "cannot export m: out of memory" in refusal("m")


def test_with_no_cache_the_export_is_kept_in_memory(network, monkeypatch):
    Path("file").touch()
    monkeypatch.setattr(cache, "roots", lambda: iter([Path("file/cache")]))
    with collecting() as notes:
        assert_same_logits(ic.load("m"), network)
    assert len(notes) == 1
    monkeypatch.setattr("tempfile.tempdir", "file")
    assert "nowhere to convert m" in refusal("m")


def test_weights_that_the_exporter_puts_in_other_files(network, monkeypatch):
    """It does that for a model over 2 GB, which is too large for a test."""
    import onnx
    import torch

    export = torch.onnx.export

    def export_apart(module, inputs, file, **settings):
        export(module, inputs, file, **settings)
        onnx.save(onnx.load(file), file, save_as_external_data=True, all_tensors_to_one_file=False)

    monkeypatch.setattr(torch.onnx, "export", export_apart)
    assert len(ic.load("m").summary["external_files"]) > 1
    monkeypatch.setattr(launching, "find_spec", lambda name: None)
    assert_same_logits(ic.load("m"), network)
