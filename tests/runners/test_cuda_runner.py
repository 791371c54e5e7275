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
from infer_cli.cli.main import run
from infer_cli.devices import nvidia
from infer_cli.runners import batching, short_jobs
from infer_cli.runners.ray import plan_actors
from infer_cli.runners.runner import BatchPlan
from infer_cli.sources.source import BytesSource
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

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
    most[0], paths = 64, sorted(tmp_path.glob("*.jpg")) * 200  # More than are under way at once.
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
@pytest.mark.parametrize("precision, exact", [("fp16", False), ("fp32", True)])
@pytest.mark.parametrize("recipe", [None, "mindspore"])
def test_resnet18_agrees_with_the_cpu(precision, exact, recipe):
    folder, model = whole_set("imagenet/images"), os.getenv("INFER_CLI_TEST_RESNET18", "resnet18")
    contexts = CPU, ic.Context("cuda", precision=precision)
    runs = [
        list(ic.classify(folder, model, context=c, exact=exact, recipe=recipe)) for c in contexts
    ]
    same = sum(a.index == b.index for a, b in zip(*runs))
    print(f"{precision}, exact={exact}, recipe={recipe}: {same} of {len(runs[0])}")
    assert len(runs[0]) - same <= 1


@pytest.mark.gpu
def test_the_command_on_the_card(here):
    model = ["-m", DATA / "mindir/ms2.10_resnet.mindir", "--device", "cuda,cpu"]
    done = cli("classify", PHOTOS, DATA / "images", *model, "-k", "3", "-o", "o.jsonl", code=1)
    assert "running on cuda" in done.stderr
    settings = json.loads((here / "o.jsonl.state").read_text().splitlines()[0])["settings"]
    assert (settings["device"], settings["precision"]) == ("cuda", "fp16")
    shards = [records(PHOTOS, *model, "--shard", f"{n}/2") for n in (1, 2)]
    assert sorted(shards[0] + shards[1], key=lambda r: r["path"]) == records(PHOTOS, *model)


@pytest.mark.parametrize(
    "device, shard, expected",
    [(None, 6, "cuda:1,cpu"), ("cuda", 4, "cuda:3"), ("cuda:0", 4, "cuda"), ("cpu", 2, "cpu")],
)
def test_shards_take_the_cards_in_turn(monkeypatch, device, shard, expected):
    monkeypatch.setattr(nvidia, "usable_cards", lambda: 4)
    context = make_context(device, {}, None, shard=(shard, 8))
    assert ",".join(map(str, context.devices)) == expected


@pytest.mark.parametrize(
    "options, count, device",
    [
        ([], 1, "cpu"),
        ([], 1600, "cpu"),
        ([], 1601, "cuda"),
        (["--precision", "fp32"], 1, "cpu"),
        (["--precision", "fp16"], 1, "cuda"),
        (["--device", "cuda"], 1, "cuda"),
        (["--device", "cuda,cpu"], 1, "cuda"),
    ],
)
def test_auto_leaves_a_short_job_on_the_cpu(gpu, here, monkeypatch, options, count, device):
    monkeypatch.setattr(short_jobs, "most_images", lambda *arguments: 1600)
    assert device_of_job(here, count, *options) == device


def device_of_job(folder, count, *options):
    model = pixel_model(folder, ['op="resize"\nsize=[2,2]'], (2, 2))
    (folder / "in").mkdir(exist_ok=True)
    data = jpeg(Image.new("RGB", (8, 8)))
    for number in range(count):
        (folder / f"in/{number}.jpg").write_bytes(data)
    assert run(["classify", "in", "-m", str(model), "-o", "o.jsonl", "--resume", *options]) == 0
    lines = (folder / "o.jsonl.state").read_text().splitlines()
    assert len((folder / "o.jsonl").read_text().splitlines()) == count
    return json.loads(lines[0])["settings"]["device"]


def test_a_short_job_does_not_start_the_driver(here, monkeypatch):
    monkeypatch.setattr(nvidia, "may_have_card", lambda: True)
    monkeypatch.setattr(nvidia, "card_count", lambda: pytest.fail("the driver was started"))
    assert device_of_job(here, 3) == "cpu"


@pytest.mark.parametrize("first, later, device", [(2, 9, "cpu"), (8, 9, "cuda")])
def test_a_resumed_job_keeps_its_device(gpu, here, monkeypatch, first, later, device):
    monkeypatch.setattr(short_jobs, "most_images", lambda *arguments: 3)
    assert [device_of_job(here, count) for count in (first, later)] == [device] * 2


def test_eval_and_a_loaded_classifier_take_the_card_for_one_image(gpu, here):
    model = pixel_model(here, ['op="resize"\nsize=[2,2]'], (2, 2))
    (here / "a.jpg").write_bytes(jpeg(Image.new("RGB", (8, 8))))
    (here / "truth.csv").write_text("path,index\na.jpg,0\n")
    assert run(["eval", "a.jpg", "-m", str(model), "--truth", "truth.csv", "-o", "o.jsonl"]) == 0
    assert '"device": "cuda"' in (here / "o.jsonl.state").read_text()
    with ic.Classifier(model) as classifier:
        assert not classifier.may_spare_card(classifier.context)


def test_eval_on_the_card_passes_a_short_jobs_close_call_but_no_other_change(gpu, here):
    """In float16 the two classes tie, and the first wins."""
    text = "(float[N,3,2,2] x) => (float[N,2] y) { g = Conv(x, k) y = Flatten(g) }"
    kernel = np.ones((2, 3, 2, 2), np.float32) / 4096
    kernel[1] *= 1 + 1e-4
    save_model("m.onnx", text, {"infer_cli.recipe": '[[step]]\nop="resize"\nsize=[2,2]'}, k=kernel)
    Image.new("RGB", (2, 2), "white").save("a.png")
    assert run(["classify", "a.png", "-m", "m.onnx", "-o", "o.jsonl"]) == 0
    record = json.loads((here / "o.jsonl").read_text())
    evaluate = ["eval", "a.png", "-m", "m.onnx", "--baseline", "o.jsonl"]
    assert (record["index"], run(evaluate), run([*evaluate, "--device", "cuda"])) == (1, 0, 3)
    save_model("m.onnx", text, {"infer_cli.recipe": '[[step]]\nop="resize"\nsize=[2,2]'}, k=-kernel)
    assert run(evaluate) == 3


def test_a_job_is_shorter_with_small_files_few_weights_and_many_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(short_jobs, "cpu_flags", lambda: "avx2")
    monkeypatch.setattr(short_jobs, "usable_cpus", lambda: 16)
    spec = resolve(ModelOptions(pixel_model(tmp_path, ['op="resize"\nsize=[40,48]'])))

    def is_short(count, size, model_seconds, threads=None):
        monkeypatch.setattr(batching, "seconds_per_image", lambda spec: model_seconds)
        source = BytesSource("", data=b"")
        source.version = lambda: (size, 0)
        return short_jobs.is_short(spec, ic.Context(threads=threads), [source] * count)

    assert is_short(300, 100_000, 0.085) and not is_short(5000, 100_000, 0.085)
    assert not is_short(300, 100_000, 0.085, threads=2)
    assert is_short(4000, 100_000, 0.005) and not is_short(4000, 3_000_000, 0.005)


def test_ray_gives_each_actor_a_card():
    plan = BatchPlan("cuda:1", "cuda:1", "fp16", 4, 256)
    assert plan_actors(plan, None, cpus=64, gpus=8)[:4] == (8, "cuda", 8, 1)
    assert plan_actors(plan._replace(device="cpu"), 2, cpus=64, gpus=8)[:4] == (32, "cpu", 2, 0)
    with pytest.raises(ic.Error, match="no GPU"):
        plan_actors(plan, None, cpus=64, gpus=0)
