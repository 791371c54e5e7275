"""The CUDA runner's batches, and its use of several cards."""

import json
import os

import numpy as np
import pytest
from common import (
    DATA,
    PHOTOS,
    cli,
    records,
    save_model,
    whole_set,
)
from cuda_support import CPU, EXACTLY, batch_size_on_the_card, jpeg, pixel_model
from PIL import Image

import infer_cli as ic
from infer_cli.cli.arguments import make_context
from infer_cli.devices import nvidia
from infer_cli.runners.ray import plan_actors
from infer_cli.runners.runner import BatchPlan

torch = pytest.importorskip("torch")


def test_stacking_keeps_the_meaning_of_a_graph_that_looks_at_its_whole_batch(gpu, tmp_path):
    text = """(float[1,3,8,8] x) => (float[1,3] y) {
        mean = ReduceMean<keepdims=0>(x)  bright = Greater(mean, middle)
        pooled = GlobalAveragePool(x)  flat = Reshape(pooled, one_row)
        y = If(bright) <then_branch = a () => (float[1,3] p) { p = Identity(flat) },
                        else_branch = b () => (float[1,3] q) { q = Neg(flat) }> }"""
    recipe = {"infer_cli.recipe": '[[step]]\nop="resize"\nsize=[8,8]'}
    model = save_model(
        tmp_path / "m.onnx", text, recipe, middle=np.float32(128), one_row=np.array([1, 3])
    )
    for name, color in enumerate([(250, 200, 150), (90, 50, 10), (150, 250, 200), (50, 10, 90)]):
        (tmp_path / f"{name}.jpg").write_bytes(jpeg(Image.new("RGB", (16, 16), color)))
    assert batch_size_on_the_card(model) >= 8
    assert [r.index for r in ic.classify(tmp_path, model, context=EXACTLY)] == [0, 2, 1, 1]


def test_batches_are_given_up_if_they_disagree(gpu, tmp_path, monkeypatch, caplog, cache_folder):
    from infer_cli.devices.cuda.operators import OPERATORS

    leaky = OPERATORS["Flatten"]._replace(function=lambda x: (x - x.mean(0)).flatten(2))
    monkeypatch.setitem(OPERATORS, "Flatten", leaky)
    assert batch_size_on_the_card(pixel_model(tmp_path, ['op="resize"\nsize=[40,48]'])) == 1
    assert "runs without" in caplog.text


def test_out_of_memory_halves_the_batch_and_goes_on(
    gpu, monkeypatch, caplog, cache_folder, tmp_path
):
    from infer_cli.runners.cuda.replay import Replay

    model, run, most = DATA / "mindir/ms2.10_resnet.mindir", Replay.run, [64]

    def cramped(replay, batch):
        if len(batch) > most[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(replay, batch)

    monkeypatch.setattr(Replay, "run", cramped)
    most[0] = 1
    assert len(list(ic.classify(PHOTOS, model, context=EXACTLY, batch_size=2))) == 3
    for photo in PHOTOS.glob("*.jpg"):
        Image.open(photo).resize((96, 80)).save(tmp_path / photo.name)
    most[0], paths = 64, sorted(tmp_path.glob("*.jpg")) * 200
    results = ic.classify(paths, model, context=EXACTLY, batch_size=16)
    scores = [next(results).score for _ in range(3)]
    most[0] = 5
    assert scores + [r.score for r in results] == pytest.approx(scores * 200, abs=1e-4)
    assert "from 8 to 4" in caplog.text
    most[0] = 0
    with pytest.raises(ic.DeviceError, match="even for batches of 1"):
        list(ic.classify(paths, model, context=EXACTLY))


@pytest.mark.gpu
def test_a_card_that_really_is_short_of_memory(tmp_path, caplog):
    text = """(float[1,3,224,224] x) => (float[1,256] y) {
        c = Conv(x, w)  r = Sigmoid(c)  g = GlobalAveragePool(r)  y = Flatten(g) }"""
    weights = np.random.default_rng(0).normal(size=(256, 3, 1, 1)).astype(np.float32)
    model = save_model(tmp_path / "m.onnx", text, w=weights)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(4e9 / torch.cuda.mem_get_info()[1])
    try:
        got = [r.index for r in ic.classify([PHOTOS] * 100, model, context=EXACTLY)]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert got == [r.index for r in ic.classify(PHOTOS, model, context=CPU)] * 100
    assert "out of memory, so batches go from 256" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("precision, exact, least", [("fp16", False, 0.99), ("fp32", True, 0.998)])
@pytest.mark.parametrize("recipe", [None, "mindspore"])
def test_resnet18_agrees_with_the_cpu(precision, exact, least, recipe):
    folder, model = whole_set("imagenet/images"), os.getenv("INFER_CLI_TEST_RESNET18", "resnet18")
    contexts = CPU, ic.Context("cuda", precision=precision)
    runs = [
        list(ic.classify(folder, model, context=c, exact=exact, recipe=recipe)) for c in contexts
    ]
    same = sum(a.index == b.index for a, b in zip(*runs))
    print(f"{precision}, exact={exact}, recipe={recipe}: {same} of {len(runs[0])}")
    assert same >= least * len(runs[0])


@pytest.mark.gpu
def test_the_command_on_the_card(here):
    model = DATA / "mindir/ms2.10_resnet.mindir"
    done = cli("classify", PHOTOS, DATA / "images", "-m", model, "-k", "3", "-o", "o.jsonl", code=1)
    assert "running on cuda" in done.stderr
    settings = json.loads((here / "o.jsonl.state").read_text().splitlines()[0])["settings"]
    assert (settings["device"], settings["precision"]) == ("cuda", "fp16")
    shards = [records(PHOTOS, "-m", model, "--shard", f"{n}/2") for n in (1, 2)]
    assert sorted(shards[0] + shards[1], key=lambda r: r["path"]) == records(PHOTOS, "-m", model)


@pytest.mark.parametrize(
    "device, shard, expected",
    [(None, 6, "cuda:1,cpu"), ("cuda", 4, "cuda:3"), ("cuda:0", 4, "cuda"), ("cpu", 2, "cpu")],
)
def test_shards_take_the_cards_in_turn(monkeypatch, device, shard, expected):
    monkeypatch.setattr(nvidia, "usable_cards", lambda: 4)
    context = make_context(device, {}, None, shard=(shard, 8))
    assert ",".join(map(str, context.devices)) == expected


def test_ray_gives_each_actor_a_card():
    plan = BatchPlan("cuda:1", "cuda:1", "fp16", 4, 256)
    assert plan_actors(plan, None, cpus=64, gpus=8)[:4] == (8, "cuda", 8, 1)
    assert plan_actors(plan._replace(device="cpu"), 2, cpus=64, gpus=8)[:4] == (32, "cpu", 2, 0)
    with pytest.raises(ic.Error, match="no GPU"):
        plan_actors(plan, None, cpus=64, gpus=0)
