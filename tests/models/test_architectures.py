"""Checkpoints against timm and transformers. The real ones are downloaded on the first run."""

import numpy as np
import pytest
from common import DATA, MEAN, PHOTOS, STD, assert_matches, cli, whole_set

import infer_cli as ic
from infer_cli.preprocess import HWC2CHW, CenterCrop, Decode, Execute, Normalize, Resize

REAL = {"resnet18": "resnet18", "resnet50": "resnet50", "vit-base": "vit-base"}
REAL["microsoft-resnet-50"] = "hf:microsoft/resnet-50"
TINY = sorted(path for path in (DATA / "checkpoints").iterdir() if path.is_dir())


def logits(results):
    return [dict(sorted((p.index, p.score) for p in result.top)) for result in results]


@pytest.mark.parametrize("name", REAL)
def test_every_logit_for_the_photographs(name):
    results = ic.classify(PHOTOS, REAL[name], top_k=1000, exact=True, scores="raw")
    got = [list(row.values()) for row in logits(results)]
    np.testing.assert_allclose(got, np.load(DATA / f"hub/{name}.npz")["photos"], 0, 1e-3)


@pytest.mark.parametrize("name", REAL)
def test_the_best_classes_on_imagenet(name):
    expected = np.load(DATA / f"hub/{name}.npz")
    some = slice(None, None, {"resnet18": 3, "vit-base": 25}.get(name, 10))  # About 7 s each.
    paths = sorted((whole_set("imagenet") / "images").iterdir())[some]
    results = list(ic.classify(paths, REAL[name], top_k=8, exact=True, scores="raw"))
    classes = expected["imagenet_classes"][some]
    assert [result.index for result in results] == classes[:, 0].tolist()
    got = [[row[i] for i in best] for row, best in zip(logits(results), classes)]
    np.testing.assert_allclose(got, expected["imagenet_logits"][some], 0, 1e-3)


def test_with_no_options_espresso_is_967():
    done = cli("classify", PHOTOS / "espresso.jpg")
    assert done.stdout.split("\t")[1:3] == ["967", "espresso"]
    assert "guess" not in done.stderr


def test_camera_photos_get_the_answers_of_a_full_decode():
    geometry = [Resize(235, "pillow-bicubic", "torchvision"), CenterCrop(224, "torchvision")]
    chain = Execute([Decode(), *geometry, Normalize(MEAN, STD), HWC2CHW()])
    model, paths = ic.Model.build(ic.load()), sorted(whole_set("camera").glob("*.jpg"))
    full = [model.predict([chain(path.read_bytes())[None]])[0].argmax() for path in paths]
    assert [result.index for result in ic.classify(paths)] == full


@pytest.mark.parametrize("folder", TINY, ids=lambda path: path.name)
def test_variants_from_a_local_folder(folder):
    expected = np.load(f"{folder}.npz")
    assert_matches(ic.Model.build(ic.load(folder)).predict([expected["input_0"]]), expected)
    assert [r.label == str(r.index) for r in ic.classify(PHOTOS / "cat.jpg", folder)] == [True]
