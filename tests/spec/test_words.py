"""`--classes`, against transformers."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from category_support import photos, tiny_pair
from common import DATA, PHOTOS, cli, named_color_model, parse_jsonl, records, softmax, whole_set
from int8_support import optimized, pictures

import infer_cli as ic
from infer_cli.models.tokenizing import read_tokenizer
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

pytestmark = pytest.mark.usefixtures("here")
WORDS = ["--classes", "dog, Brown fox,cats"]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    return {kind: (folder / kind, *tiny_pair(folder / kind, kind)) for kind in ("siglip", "clip")}


@pytest.fixture
def model(pairs):
    return ["-m", pairs["siglip"][0]]


def library_logits(pair, descriptions):
    """Each photograph's logit for each description, averaged as docs/categories.md says."""
    import torch
    from torch.nn.functional import normalize

    _, network, tokenizer, processor = pair
    texts = [form.format(text) for text in descriptions for form in ("a photo of a {}.", "{}")]
    ids = tokenizer(texts, padding="max_length", return_tensors="pt").input_ids
    with torch.no_grad():
        outputs = network(input_ids=ids, **processor(photos(), return_tensors="pt"))
        vectors = normalize(outputs.text_embeds.reshape(len(descriptions), 2, -1).mean(1))
        logits = outputs.image_embeds @ vectors.T * network.logit_scale.exp()
        return (logits + getattr(network, "logit_bias", 0)).numpy()


def scores_of(*arguments):
    found = records(PHOTOS, "--exact", "-k", "9", *arguments)
    return np.array(
        [[p["score"] for p in sorted(r["top"], key=lambda p: p["index"])] for r in found]
    )


def test_siglips_scores_are_a_softmax_beside_a_constant_rival(pairs, model):
    logits = library_logits(pairs["siglip"], ["dog", "Brown fox", "cats"])
    expected = [softmax([*row, -7])[:3] for row in logits]
    np.testing.assert_allclose(scores_of(*model, *WORDS), expected, 1e-3)


def test_clips_rival_is_a_vague_word(pairs):
    logits = library_logits(pairs["clip"], ["dog", "Brown fox", "cats", "object"])
    expected = [softmax(row)[:3] for row in logits]
    np.testing.assert_allclose(scores_of("-m", pairs["clip"][0], *WORDS), expected, 1e-3)


def test_a_class_with_several_descriptions_shares_one_prior(pairs, model):
    Path("c.toml").write_text('format_version = 1\n[classes]\n"狗" = ["dog", "fox"]\ncat = "cats"')
    dog, fox, cats = np.exp(library_logits(pairs["siglip"], ["dog", "fox", "cats"])).T
    odds = np.stack([(dog + fox) / 2, cats], 1)
    expected = odds / (odds.sum(1, keepdims=True) + np.exp(-7))
    np.testing.assert_allclose(scores_of(*model, "--classes-file", "c.toml"), expected, 1e-3)
    with ic.Classifier(model[1], classes={"狗": ["dog", "fox"], "cat": ["cats"]}, exact=True) as c:
        assert c.labels == ("狗", "cat")
        assert c(photos()[0]).score == pytest.approx(expected[0].max(), 1e-3)


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_tokens_are_those_of_transformers(pairs, kind, here):
    folder, _, theirs, _ = pairs[kind]
    names = ["spiece.model"] if kind == "siglip" else ["vocab.json", "merges.txt"]
    forms = [[folder / name for name in names]]
    if kind == "clip":
        theirs.save_pretrained(here)
        forms.append([here / "tokenizer.json", here / "tokenizer_config.json"])
    for ours in map(read_tokenizer, forms):
        assert ours.padding == theirs.pad_token_id
        for text in ("A photo of a DOG.", "dog's  t-shirt (42)", "café", "a - b"):
            assert ours.encode(text) == theirs(text).input_ids


@pytest.mark.parametrize(
    "content",
    [
        b"dog\nBrown fox\ncats\n",
        "dog\r\n\r\nBrown fox \r\ncats".encode("utf-16"),
        b"\xef\xbb\xbf# my classes\ndog\nBrown fox\ncats",
        b'\xef\xbb\xbf[classes]\r\ndog = "dog"\r\n"Brown fox" = ["Brown_fox"]\r\ncats = ["cats"]',
    ],
)
def test_class_files_as_people_save_them(model, content):
    Path("c.txt").write_bytes(content)
    assert records(PHOTOS, *model, "--classes-file", "c.txt") == records(PHOTOS, *model, *WORDS)


def test_records_always_say_whether_they_are_unsure(model):
    found = records(PHOTOS, *model, *WORDS)
    assert [r["unsure"] for r in found] == [r["score"] < 0.25 for r in found]
    assert all(r["unsure"] for r in records(PHOTOS, *model, *WORDS, "--min-score", "1"))
    assert not any(r["unsure"] for r in records(PHOTOS, *model, *WORDS, "--min-score", "0"))
    header = cli("classify", PHOTOS, *model, *WORDS, "--format", "csv").stdout.split("\n")[0]
    assert header.endswith(",unsure")


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("", "has no class"),
        ("dog", "only one class"),
        ("dog;cat", "with commas"),
        ("dog,,cat", "class 2 has an empty name"),
        ("dog,cat,", "class 3 has an empty name"),
        ("dog,cat,Dog", "'Dog' is repeated"),
        ("dog,dog!", "'dog' and 'dog!' repeat a description"),
        ("dog,狗", "no words for '狗'"),
        ("dog,?!", "no words for '?!'"),
        ("dog," + "fox " * 40, "is too long"),
        (",".join(map(str, range(5001))), "the limit is 5,000"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_classes(model, classes, message):
    assert message in cli("classify", PHOTOS, *model, "--classes", classes, code=2).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[classes]\ndog = []\ncat = ['a']", "'dog' is empty"),
        ("[classes]\ndog = ['a']\ndog = ['b']", "a name is repeated"),
        ("[classes]\ndog = [1]\ncat = ['a']", "not a list of texts"),
        ("[groups]\ndog = ['a']", "no table [classes]"),
        ("format_version = 2\n[classes]\na = 'a'\nb = 'b'", "upgrade infer-cli"),
        ("[classes]\nmy dog = ['a']", "needs plain quotes"),
    ],
)
def test_bad_class_files(content, message):
    Path("c.toml").write_text(content)
    arguments = "-m", "not-loaded.onnx", "--classes-file", "c.toml"
    assert message in cli("classify", PHOTOS, *arguments, code=2).stderr


@pytest.mark.parametrize("content", ["pet:\n  - dog\n  - cats\nwild:\n  - fox", '{"pet": ["dog"]}'])
def test_descriptions_in_another_syntax_are_not_taken_for_classes(content):
    Path("c.txt").write_text(content)
    assert "[classes]" in cli("classify", PHOTOS, "--classes-file", "c.txt", code=2).stderr


@pytest.mark.parametrize(
    "words",
    [
        ["--classes", "dog", "--classes", "Brown fox,cats"],
        ["--classes", '["dog", "Brown fox", cats]'],
    ],
)
def test_other_ways_to_write_the_list(model, words):
    assert records(PHOTOS, *model, *words) == records(PHOTOS, *model, *WORDS)


def test_a_backbone_can_be_inspected_and_its_tensor_written(model):
    facts = json.loads(cli("inspect", model[1], "--json").stdout)
    assert facts["outputs"][0]["shape"] == [None, 32] and facts["recipe"] and facts["problems"]
    cli("preprocess", PHOTOS / "cat.jpg", *model, "-o", "cat.npy")
    assert np.load("cat.npy").shape == (1, 3, 16, 16)


def test_models_that_cannot_read_words(model, here):
    assert (
        "no text tower"
        in cli("classify", PHOTOS, "-m", named_color_model(here), *WORDS, code=2).stderr
    )
    shutil.copytree(model[1], "bare", ignore=shutil.ignore_patterns("spiece.model"))
    assert "no tokenizer" in cli("classify", PHOTOS, "-m", "bare", *WORDS, code=2).stderr
    Path("bare/spiece.model").write_text("damaged")
    assert "cannot read" in cli("classify", PHOTOS, "-m", "bare", *WORDS, code=2).stderr
    assert "give --classes" in cli("classify", PHOTOS, *model, code=2).stderr


def test_a_converted_model_gives_the_same_records(model):
    cli("convert", model[1], *WORDS, "-o", "words.onnx")
    onnx.checker.check_model(saved := onnx.load("words.onnx"), full_check=True)
    metadata = {entry.key: entry.value for entry in saved.metadata_props}
    assert (metadata["infer_cli.format_version"], metadata["infer_cli.min_score"]) == ("2", "0.25")
    assert records(PHOTOS, "-m", "words.onnx", "-k", "3") == records(
        PHOTOS, *model, *WORDS, "-k", "3"
    )
    groups = {"groups": {"canine": [0, 1]}, "top_k": 2}
    assert [*ic.classify(PHOTOS, "words.onnx", **groups)] == [
        *ic.classify(PHOTOS, model[1], classes=WORDS[1], **groups)
    ]
    facts = json.loads(cli("inspect", model[1], *WORDS, "--json").stdout)
    assert facts["labels"]["names"] == ["dog", "Brown fox", "cats"]


def test_resuming_needs_the_same_descriptions(model):
    Path("c.toml").write_text("[classes]\na = 'dog'\nb = 'cats'")
    job = "classify", *model, "--classes-file", "c.toml", "-o", "out.jsonl", "--resume"
    shutil.copytree(PHOTOS, "in", ignore=shutil.ignore_patterns("rocket.jpg"))
    cli(*job, "in")
    shutil.copy(PHOTOS / "rocket.jpg", "in")
    cli(*job, "in")
    assert parse_jsonl(Path("out.jsonl").read_text()) == records("in", *job[1:5])
    Path("c.toml").write_text("[classes]\na = 'fox'\nb = 'cats'")
    assert "--classes" in cli(*job, "in", code=2).stderr


def test_another_process_builds_the_same_graph_from_the_spec(model, monkeypatch, here):
    spec = resolve(ModelOptions(model[1], classes="dog,cats"))
    monkeypatch.setenv("INFER_CLI_CACHE", str(here / "elsewhere"))
    assert pickle.loads(pickle.dumps(spec)).graph.to_onnx() == spec.graph.to_onnx()


def test_a_warm_run_reads_no_text_and_builds_no_graph(model):
    records(PHOTOS, *model, *WORDS)
    program = f"""import sys, infer_cli
list(infer_cli.classify({str(PHOTOS)!r}, {str(model[1])!r}, classes={WORDS[1]!r}))
print({{"onnx", "sentencepiece", "tokenizers", "torch"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_on_cuda(model, gpu):
    on_card = scores_of(*model, *WORDS, "--device", "cuda", "--precision", "fp32")
    np.testing.assert_allclose(on_card, scores_of(*model, *WORDS), 1e-2)


def test_optimize_and_eval(model):
    Path("in").mkdir()
    for number, picture in enumerate(pictures()[:60]):
        picture.save(f"in/{number}.png")
    cli("classify", "in", *model, *WORDS, "-o", "base.jsonl", "--min-score", "0")
    summary = json.loads(
        cli("eval", "in", *model, *WORDS, "--baseline", "base.jsonl", "--json").stdout
    )
    assert (summary["baseline"]["compared"], summary["baseline"]["changed"]) == (60, 0)

    onnx.save(optimized(model[1], "in", goal=1, classes=WORDS[1]).model, "fast.onnx")
    old, new = records("in", *model, *WORDS), records("in", "-m", "fast.onnx")
    assert [r["index"] for r in new] == [r["index"] for r in old] and "unsure" in new[0]


def test_the_default_model_knows_what_fits_and_what_does_not():
    flower = sorted((whole_set("categories") / "flowers/sunflowers").iterdir())[0]
    found = records(PHOTOS, flower, "--classes", "receipt,cat,coffee,sunflower")
    answers = [None if r["unsure"] else r["label"] for r in found]
    assert answers == ["cat", "coffee", None, "sunflower"]


def test_stored_files_keep_opening(model):
    stored, picture = DATA / "stored_v2", DATA / "stored_v1/optimized.png"
    expected = json.loads((stored / "words.json").read_text())
    (record,) = records(picture, "-m", stored / "words.onnx")
    assert (record["label"], record["unsure"]) == (expected["label"], expected["unsure"])
    assert record["score"] == pytest.approx(expected["score"], 1e-3)
    files = {"classes_file": stored / "classes.toml", "groups": stored / "groups.toml"}
    assert ic.Classifier(model[1], **files).labels == ("animal", "other")
