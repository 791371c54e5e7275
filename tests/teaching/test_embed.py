"""`embed`, and which features each kind of model gives."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from category_support import photos, tiny_pair
from common import DATA, PHOTOS, cli, parse_jsonl, save_color, save_model
from int8_support import BODY, RECIPE, in_onnxruntime, picture_tensors, pictures, small_net
from onnx import numpy_helper
from seeded_cases import CASES, assert_close
from seeded_weights import save_checkpoint
from torch_support import import_libraries, seeded, timm_network

import infer_cli as ic
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

pytestmark = pytest.mark.usefixtures("here")


def embedded(inputs, model, **settings):
    return np.stack([result.embedding for result in ic.embed(inputs, model, **settings)])


def inner_value(here, name):
    """What `small_net` computes under this name, for the first pictures."""
    assert f"{name} =" in BODY
    model = onnx.load(small_net(here / "inner.onnx"))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(name, 1, None))
    return in_onnxruntime(model, picture_tensors()[:3])[0]


@pytest.mark.parametrize(
    ("ending", "features"),
    [
        ({}, "hidden"),
        ({"tail": "y = Softmax(logits)", "batch": 1}, "hidden"),
        ({"tail": "y = ArgMax<axis=1>(logits)", "outputs": "int64[N,1] y"}, "hidden"),
        ({"outputs": "float[N,10] y, float[N,24] features"}, "features"),
        ({"tail": "y = Flatten(g)", "outputs": "float[N,24] y", "classes": 24}, "features"),
        ({"tail": "y = Identity(r3)", "outputs": "float[N,24,4,4] y"}, "features"),
        ({"tail": "z = Sin(logits)  y = Softmax(z)"}, "z"),
    ],
)
def test_where_a_graph_is_cut(here, ending, features):
    expected = (
        np.sin(inner_value(here, "logits")) if features == "z" else inner_value(here, features)
    )
    assert_close(embedded(pictures()[:3], small_net(here / "m.onnx", **ending)), expected)


def test_logits_as_features_are_announced(here):
    for model, is_announced in {
        DATA / "stored_v1/optimized.onnx": True,
        small_net(here / "m.onnx"): False,
    }.items():
        assert (
            "no last linear layer" in cli("embed", PHOTOS, "-m", model, "-o", "-").stderr
        ) == is_announced


def test_an_output_can_be_named(here):
    model = small_net(here / "m.onnx")
    assert_close(embedded(pictures()[:3], model, output_name="y"), inner_value(here, "logits"))
    with pytest.raises(ic.ModelError, match="no output 'z'"):
        ic.embed(PHOTOS, model, output_name="z")


def test_an_old_graph_whose_last_layer_is_a_convolution(here):
    text = "(float[N,3,16,16] x, float[2,3,1,1] w) => (float[N,2,1,1] y) {"
    text += "c = Conv(x, w)  y = GlobalAveragePool(c) }"
    weights = np.ones((2, 3, 1, 1), np.float32)
    model = onnx.load(save_model("m.onnx", text, {"infer_cli.recipe": RECIPE}, 8, w=weights))
    model.ir_version = 3
    onnx.save(model, "m.onnx")
    assert_close(embedded(pictures()[:3], "m.onnx"), picture_tensors()[:3].mean((2, 3)))


@pytest.mark.parametrize("name", ["lite/mobile_float.tflite", "mindir/ms1.3_resnet.mindir"])
def test_the_last_layer_turns_the_features_into_the_models_answers(name):
    graph = ic.load(DATA / name).to_onnx().graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    last = [node for node in graph.node if node.op_type in ("Gemm", "Conv", "MatMul")][-1]
    weights, bias = (arrays[name].squeeze() for name in last.input[1:])
    logits = embedded(PHOTOS, DATA / name) @ (weights.T if len(weights) == len(bias) else weights)
    assert (logits + bias).argmax(1).tolist() == [r.index for r in ic.classify(PHOTOS, DATA / name)]


@pytest.mark.parametrize("name", [name for name in CASES if "image_embeddings" in CASES[name]])
def test_backbones_with_an_embedding_of_their_own(name):
    folder = save_checkpoint("m", CASES[name])
    assert_close(embedded(PHOTOS, folder, exact=True), CASES[name]["image_embeddings"])


def pixels_for(model):
    import torch

    spec = resolve(ModelOptions(model, as_backbone=True))
    return torch.tensor(spec.preprocessor.sample((PHOTOS / "cat.jpg").read_bytes())[None])


@pytest.mark.parametrize("classes", [0, 5])
@pytest.mark.parametrize("name", ["test_resnet", "mobilenetv3_small_050", "test_byobnet"])
def test_timm_with_and_without_a_head(name, classes, export_in_process):
    network = timm_network(name, num_classes=classes)
    import timm

    timm.models._hub.save_for_hf(network, "m", safe_serialization=True)
    expected = network.forward_head(network.forward_features(pixels_for("m")), pre_logits=True)
    assert_close(embedded(PHOTOS / "cat.jpg", "m"), expected.detach().numpy())


SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "image_size": 32}
SMALL |= {"num_attention_heads": 2}
STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}


@pytest.mark.parametrize(
    ("family", "settings"),
    [("ViT", SMALL), ("DeiT", SMALL), ("ResNet", STAGES), ("ConvNext", STAGES), ("Beit", SMALL)],
)
def test_transformers_base_models(family, settings, export_in_process):
    import_libraries()
    import transformers as hf

    network = seeded(getattr(hf, f"{family}Model")(getattr(hf, f"{family}Config")(**settings)))
    network.save_pretrained("m")
    outputs = network(pixels_for("m"))
    is_token = family in ("ViT", "DeiT")  # Their pooler is a layer that was never trained.
    expected = outputs.last_hidden_state[:, 0] if is_token else outputs.pooler_output.flatten(1)
    assert_close(embedded(PHOTOS / "cat.jpg", "m"), expected.detach().numpy())


def test_on_cuda(here, gpu):
    tiny_pair(here / "m")
    on_card = embedded(photos(), "m", context=ic.Context("cuda", precision="fp32"))
    assert_close(on_card, embedded(photos(), "m"), 1e-3)


def read_back(path):
    if path.endswith(".npz"):
        with np.load(path) as arrays:
            return arrays["paths"].tolist(), arrays["embeddings"]
    if path.endswith(".parquet"):
        import pyarrow.parquet

        rows = pyarrow.parquet.read_table(path).to_pylist()
    else:
        rows = parse_jsonl(Path(path).read_text())
    return [row["path"] for row in rows], np.float32([row["embedding"] for row in rows])


@pytest.mark.parametrize("output", ["v.jsonl", "v.npz", "v.parquet"])
def test_each_format_holds_the_exact_vectors_and_no_failure(here, output):
    good = [str(save_color(f"in/{n}é.png", (40 * n, 9, 200))) for n in range(3)]
    Path("in/1-broken.png").write_text("?")
    done = cli("embed", "in", "-m", model := small_net(here / "m.onnx"), "-o", output, code=1)
    assert "in/1-broken.png" in done.stderr
    paths, vectors = read_back(output)
    assert paths == good and vectors.dtype == np.float32
    np.testing.assert_array_equal(vectors, embedded(good, model))
    cli("embed", "in/1-broken.png", "-m", model, "-o", output, code=1)
    assert read_back(output)[0] == good
    odd = save_color(os.fsdecode(b"\xff.png"))
    cli("embed", odd, "-m", model, "-o", output)
    assert read_back(output)[0] == [str(odd) if output == "v.npz" else "\\xff.png"]


def test_stdout_and_bad_outputs(here, monkeypatch):
    arguments = "embed", PHOTOS, "-m", small_net(here / "m.onnx"), "-o"
    assert len(parse_jsonl(cli(*arguments, "-").stdout)) == 3
    assert "names no format" in cli(*arguments, "v.csv", code=2).stderr
    assert "does not exist" in cli(*arguments, "no/v.npz", code=2).stderr
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "[parquet]" in cli(*arguments, "v.parquet", code=2).stderr


def test_a_bad_image_in_python(here):
    (result,) = ic.embed([b"junk"], small_net(here / "m.onnx"))
    assert (result.embedding, result.error_kind) == (None, "not_an_image")
    with pytest.raises(TypeError, match="top_k"):
        ic.embed(PHOTOS, here / "m.onnx", top_k=2)
