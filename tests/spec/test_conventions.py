"""Recipes, inputs and scores are found from what the model brings."""

import json

import numpy as np
import pytest
from common import (
    BLUE,
    DATA,
    GREEN,
    MEAN,
    PHOTOS,
    RED,
    STD,
    cat,
    cli,
    color_model,
    encoded,
    records,
    save_color,
    save_model,
    softmax,
)
from PIL import Image

import infer_cli as ic
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolver import Resolver

CASES = json.loads((DATA / "preprocessing.json").read_text())
ARRAYS = np.load(DATA / "preprocessing.npz")
RED_LOGITS = (np.array(RED) - MEAN) / STD


def preprocessor_of(path, **options):
    return Resolver(ModelOptions(path, **options)).preprocessor


def channels_last_model(path, shape="N,8,8,3", kind="float"):
    text = f"""({kind}[{shape}] x) => (float[N,3] y) {{
        wide = Cast<to=1>(x)  y = ReduceMean<keepdims=0>(wide, axes) }}"""
    return save_model(path, text, axes=np.array([1, 2]))


@pytest.fixture
def red(tmp_path):
    return save_color(tmp_path / "red.png")


@pytest.mark.parametrize("name", CASES)
def test_each_family_gets_its_own_librarys_tensor(name, tmp_path, caplog):
    case, expected = CASES[name], ARRAYS[name]
    shape = ",".join(map(str, ("N", *expected.shape[1:])))
    path = tmp_path / "m.onnx"
    if name.startswith("keras"):
        channels_last_model(path, shape)
    else:
        color_model(path, shape, metadata=case.get("metadata"))
    for file, text in case.get("files", {}).items():
        (tmp_path / file).write_text(text)
    preprocessor = preprocessor_of(path, recipe=case.get("recipe"), exact=True)
    got = [preprocessor.sample(encoded(ARRAYS[f"picture_{n}"])) for n in range(len(expected))]
    np.testing.assert_allclose(got, expected, 1e-6, 1e-5)
    assert "guess" not in caplog.text

    (tmp_path / "printed.toml").write_text(preprocessor.recipe.to_toml())
    again = preprocessor_of(path, recipe=tmp_path / "printed.toml").recipe
    assert (again.decode, again.steps) == (preprocessor.recipe.decode, preprocessor.recipe.steps)


@pytest.mark.parametrize("side, resize", [(224, 235), (288, 288), (160, 168)])
def test_timms_test_crop_is_only_for_its_test_size(side, resize, tmp_path):
    sizes = {"input_size": [3, 224, 224], "test_input_size": [3, 288, 288]}
    config = {"pretrained_cfg": sizes | {"crop_pct": 0.95, "test_crop_pct": 1.0}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert (
        preprocessor_of(color_model(tmp_path / "m.onnx", f"N,3,{side},{side}")).recipe.steps[0].size
        == resize
    )


def test_convnext_is_stretched_from_384_up(tmp_path):
    config = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 384}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    preprocessor = preprocessor_of(color_model(tmp_path / "onnx/model.onnx", "N,3,H,W"), exact=True)
    expected = np.asarray(cat().resize((384, 384), Image.BICUBIC)).transpose(2, 0, 1) / 127.5 - 1
    np.testing.assert_allclose(preprocessor.sample(encoded(cat())), expected, 0, 1e-6)


@pytest.mark.parametrize(
    "pixel_format, pixel_range, expected",
    [
        ("Bgr8", "NominalRange_0_255", [20, 20, 230]),
        ("RGB8", "normalized_1_1", np.array(RED) / 127.5 - 1),
        ("Rgb8", None, np.array(RED) / 255),
        ("Bgra8", "NominalRange_16_235", np.array([20, 20, 230, 255]) * 219 / 255 + 16),
        ("Gray8", "Normalized_0_1", [83 / 255]),
    ],
)
def test_image_metadata(pixel_format, pixel_range, expected, tmp_path, red):
    metadata = {"image.BitmapPixelFormat": pixel_format}
    metadata |= {"Image.NominalPixelRange": pixel_range} if pixel_range else {}
    path = color_model(tmp_path / "m.onnx", f"1,{len(expected)},4,6", metadata=metadata)
    np.testing.assert_allclose(
        preprocessor_of(path).sample(red.read_bytes())[:, 0, 0], expected, 1e-6
    )


def test_a_guess_is_announced_once_and_a_choice_is_not(tmp_path):
    model = channels_last_model(tmp_path / "m.onnx")
    (line,) = cli("classify", PHOTOS, "-m", model).stderr.splitlines()
    assert "guess (built-in torchvision)" in line
    assert "cannot tell Keras's conventions apart" in line
    assert cli("classify", PHOTOS, "-m", model, "--recipe", "keras-tf").stderr == ""
    mindir = cli("classify", PHOTOS, "-m", DATA / "mindir/ms2.10_resnet.mindir")
    assert "guess (built-in mindspore)" in mindir.stderr


@pytest.mark.parametrize(
    "text, words",
    [
        (
            '[[step]]\nop = "resize"\nsize = 8\nfiltr = "area"',
            ["step 1", "'filtr'", "mean 'filter'"],
        ),
        ('[[step]]\nop = "centre_crop"', ["mean 'center_crop'"]),
        ('[[steps]]\nop = "resize"', ["mean 'step'"]),
        ('[[step]]\nop = "resize"', ["resize needs size"]),
        ('[[step]]\nop = "resize"\nsize = "big"', ["whole number"]),
        ('[[step]]\nop = "resize"\nsize = [9, 9]', ["gives [9, 9, 3]", "takes [8, 8, 3]"]),
        ('format_version = 2\n[[step]]\nop = "decode"', ["format_version is 2", "upgrade"]),
        ("size 8", ["is invalid", "line 1"]),
    ],
)
def test_mistakes_in_a_recipe(text, words, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(ic.Error) as caught:
        ic.classify(PHOTOS, color_model(tmp_path / "m.onnx"), recipe=tmp_path / "r.toml")
    assert [word for word in words if word not in f"{caught.value} {caught.value.hint}"] == []


def test_a_recipe_can_store_exact_and_the_background(tmp_path):
    (tmp_path / "clear.png").write_bytes(encoded(Image.new("RGBA", (8, 8), (*GREEN, 0))))
    model = color_model(tmp_path / "m.onnx")
    for setting, options, index in [
        ("exact = true", [], 1),
        ("background = [0, 0, 255]", [], 2),
        ("background = [0, 0, 255]", ["--background", "red"], 0),
        ("", ["--background", "0,200,0"], 1),
    ]:
        (tmp_path / "r.toml").write_text(f'[[step]]\nop = "decode"\n{setting}')
        (record,) = records(
            tmp_path / "clear.png", "-m", model, "--recipe", tmp_path / "r.toml", *options
        )
        assert record["index"] == index


@pytest.mark.parametrize("kind", ["float", "float16", "double", "uint8"])
def test_input_types_and_channels_last(kind, tmp_path, red):
    (result,) = ic.classify(red, channels_last_model(tmp_path / "m.onnx", kind=kind), scores="raw")
    assert result.score == pytest.approx(230 if kind == "uint8" else RED_LOGITS[0], 1e-3)


@pytest.mark.parametrize(
    "shape, fed",
    [("N,3,H,W", (3, 224, 224)), ("N,C,H,W", (3, 224, 224)), ("1,3,20,30", (3, 20, 30))],
)
def test_fixed_and_dynamic_sizes(shape, fed, tmp_path):
    model = color_model(tmp_path / "m.onnx", shape)
    assert preprocessor_of(model).sample(encoded(cat())).shape == fed
    assert next(ic.classify(save_color(tmp_path / "a.png", BLUE), model)).index == 2


def test_layout_and_channels_come_from_the_first_convolution(tmp_path):
    text = """(float[N,H,W,C] x) => (float[N,2] y) {
        t = Transpose<perm=[0,3,1,2]>(x)  c = Conv(t, w)
        p = GlobalAveragePool(c)  y = Flatten(p) }"""
    path = save_model(tmp_path / "m.onnx", text, w=np.ones((2, 1, 1, 1), "f4"))
    assert preprocessor_of(path).sample(encoded(cat())).shape == (224, 224, 1)


@pytest.mark.parametrize("shape", ["N,1,28,28", "N,28,28,1", "N,28,28"])
def test_one_channel(shape, tmp_path, red):
    text = f"(float[{shape}] x) => (float[N,784] y) {{ y = Flatten(x) }}"
    (result,) = ic.classify(red, save_model(tmp_path / "m.onnx", text), scores="raw")
    assert result.score == pytest.approx((83 / 255 - 0.1307) / 0.3081, 1e-5)


POOLED = "pooled = GlobalAveragePool(x)  z = Flatten(pooled)"


@pytest.mark.parametrize(
    "output, body, expected",
    [
        ("N,3", "y = Identity(z)", "softmax"),
        ("N,3,1,1", "y = Identity(pooled)", "softmax"),
        ("N,3", "y = Softmax(z)", "softmax"),
        ("N,3,1,1", "s = Softmax<axis=1>(pooled)  y = Identity(s)", "softmax"),
        ("N,3", "y = LogSoftmax(z)", "softmax"),
        ("N,3", "e = Exp(z)  total = ReduceSum(e, one)  y = Div(e, total)", "softmax"),
        ("N,3", "s = Softmax(z)  y = Log(s)", "softmax"),
        ("N,3", "s = Softmax(z)  y = Mean(s, s)", "softmax"),
        ("N,K", "y = Sigmoid(z)", "sigmoid"),
    ],
)
def test_softmax_is_applied_exactly_once(output, body, expected, tmp_path, red):
    text = f"(float[N,3,8,8] x) => (float[{output}] y) {{ {POOLED}  {body} }}"
    (result,) = ic.classify(red, save_model(tmp_path / "m.onnx", text, one=np.array([1])), top_k=9)
    scores = softmax(RED_LOGITS) if expected == "softmax" else 1 / (1 + np.exp(-RED_LOGITS))
    assert [p.score for p in result.top] == pytest.approx(sorted(scores, reverse=True), 1e-4)


def test_logits_that_happen_to_look_like_probabilities(tmp_path):
    (tmp_path / "r.toml").write_text('[[step]]\nop = "normalize"\nmean = [0]\nstd = [100]')
    image = save_color(tmp_path / "a.png", (70, 20, 10), (8, 8))
    (result,) = ic.classify(image, color_model(tmp_path / "m.onnx"), recipe=tmp_path / "r.toml")
    assert result.score == pytest.approx(softmax([0.7, 0.2, 0.1])[0], 1e-5)


@pytest.mark.parametrize("then", ["Identity", "Sigmoid"])
def test_multi_label_and_single_logit_models_get_one_sigmoid(then, tmp_path, red):
    single = color_model(tmp_path / "single/m.onnx", then=then, classes=1)
    (tmp_path / "config.json").write_text('{"problem_type": "multi_label_classification"}')
    for model in (single, color_model(tmp_path / "m.onnx", then=then)):
        assert next(ic.classify(red, model)).score == pytest.approx(
            1 / (1 + np.exp(-RED_LOGITS[0])), 1e-5
        )


def test_an_argmax_output(tmp_path):
    text = f"(float[N,3,8,8] x) => (int64[N] y) {{ {POOLED}  y = ArgMax<axis=1, keepdims=0>(z) }}"
    model = save_model(tmp_path / "m.onnx", text)
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    (record,) = records(save_color(tmp_path / "a.png", BLUE), "-m", model, "-k", "2")
    assert record["top"] == [{"index": 2, "label": "blue", "score": None}]
    with pytest.raises(ic.Error, match="3 classes, but there are 2"):
        ic.classify(PHOTOS, model, labels=["a", "b"])


def test_a_zipmap_output(tmp_path):
    text = f"""(float[N,3,8,8] x) => (int64[N] best, seq(map(string, float[])) loss) {{
        {POOLED}  s = Softmax(z)  best = ArgMax<axis=1, keepdims=0>(s)
        loss = ai.onnx.ml.ZipMap<classlabels_strings=["red", "green", "blue"]>(s) }}"""
    (result,) = ic.classify(
        save_color(tmp_path / "a.png", GREEN), save_model(tmp_path / "m.onnx", text)
    )
    assert result.top == (
        (1, "green", pytest.approx(softmax((np.array(GREEN) - MEAN) / STD)[1], 1e-4)),
    )


def test_several_outputs(tmp_path, red):
    body = f"{{ {POOLED}  a = Neg(z)  features = Identity(pooled) }}"
    text = f"(float[N,3,8,8] x) => (float[N,3,1,1] features, float[N,3] z, float[N,3] a) {body}"
    model = save_model(tmp_path / "m.onnx", text)
    done = cli("classify", red, "-m", model)
    assert done.stdout.split("\t")[1] == "0"
    assert "using the output z; --output-name can choose a" in done.stderr
    assert records(red, "-m", model, "--output-name", "a")[0]["index"] == 1
    assert (
        "did you mean 'features'"
        in cli("classify", red, "-m", model, "--output-name", "feature", code=2).stderr
    )


def test_nan_fails_that_image_alone(tmp_path):
    model = color_model(tmp_path / "m.onnx", then="Sqrt")
    paths = [save_color(tmp_path / "a.png", "black"), save_color(tmp_path / "b.png", "white")]
    assert [r.get("error_kind") for r in records(*paths, "-m", model, code=1)] == [
        "invalid_scores",
        None,
    ]


@pytest.mark.parametrize(
    "inputs, outputs, seems",
    [
        ("int64[N,T] ids, int64[N,T] mask", "float[N,2] y", "a text model"),
        ("float[N,30] x", "float[N,2] y", "a model of tables"),
        ("float[N,80,3000] x", "float[N,2] y", "audio"),
        ("float[N,3,16,8,8] x", "float[N,2] y", "videos"),
        ("float[1,3,64,64] x", "float[1,84,8400] y", "an object detector"),
        ("float[1,3,64,64] x", "float[1,100] scores, float[1,100,4] y", "an object detector"),
        ("float[1,3,64,64] x", "float[1,21,64,64] y", "a segmentation"),
        (
            "float[1,3,64,64] x",
            "float[1,17,8] last_hidden_state, float[1,8] pooler_output",
            "a feature extractor",
        ),
    ],
)
def test_other_models_are_refused_with_what_they_seem_to_be(inputs, outputs, seems, tmp_path):
    path = save_model(tmp_path / "m.onnx", f"({inputs}) => ({outputs}) {{ y = Identity(x) }}")
    with pytest.raises(ic.ModelError, match=f"not an image classifier: it seems to be .*{seems}"):
        ic.classify(PHOTOS, path)


def test_a_segmenter_of_dynamic_size_is_refused_before_any_image(tmp_path):
    path = save_model(
        tmp_path / "m.onnx", "(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Relu(x) }"
    )
    with pytest.raises(ic.ModelError, match="segmentation"):
        ic.classify(PHOTOS, path)


BAKED = "pooled = GlobalAveragePool(x)  y = Reshape(pooled, row)"
MIXING = f"{POOLED}  mean = ReduceMean(z, first)  half = Mul(mean, part)  y = Sub(z, half)"


@pytest.mark.parametrize(
    "batch, body", [("4", "p = GlobalAveragePool(x)  y = Flatten(p)"), ("N", BAKED), ("N", MIXING)]
)
@pytest.mark.parametrize("batch_size", [None, 3])
def test_fixed_and_baked_batches(batch, body, batch_size, tmp_path):
    constants = {"row": np.array([1, -1]), "first": np.array([0]), "part": np.array(0.5, "f4")}
    text = f"(float[{batch},3,8,8] x) => (float[{batch},3] y) {{ {body} }}"
    model = save_model(tmp_path / "m.onnx", text, **constants)
    paths = [save_color(tmp_path / f"{n}.png", (RED, GREEN, BLUE)[n % 3]) for n in range(10)]
    paths[4].write_bytes(b"broken")
    results = list(ic.classify(paths, model, batch_size=batch_size))
    assert [r.index for r in results] == [0, 1, 2, 0, None, 2, 0, 1, 2, 0]
    assert results == [next(ic.classify(path, model)) for path in paths]
