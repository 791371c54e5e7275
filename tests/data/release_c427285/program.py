"""A program written against the release c427285, with only its public names, flags and files.

Run under that release, this wrote `stored/` and `expected.json`. `tests/test_release.py` runs it
again on today's code. Never edit it or regenerate its files: a later release gets its own folder.
"""

import dataclasses
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import infer_cli as ic
from infer_cli import driver, ops, preprocess

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
ON_CPU = "--device cpu"
MINDIR = f"-m net.mindir {ON_CPU}"

STORING = [
    "convert net.mindir -o stored/net.onnx --labels names.txt --recipe torchvision",
    f"classify data -m stored/net.onnx {ON_CPU} -o stored/finished.jsonl -k 2",
    f"classify data {MINDIR} -o stored/stopped.csv --fail-fast --min-score 0.2 --shard 1/1",
]
COMMANDS = [
    f"classify data {MINDIR}",
    f"classify data missing.jpg {MINDIR} --format jsonl -k 3 --min-score 0.2 --labels names.txt",
    f"classify data {MINDIR} --format csv -k 2 --scores sigmoid --exact --exclude 'b*'",
    f"classify data/one {MINDIR} --format mindspore --scores raw --recipe stored/recipe.toml",
    f"classify --files-from list.txt {MINDIR} --shard 1/2 --sort-into sorted --sort-mode link",
    f"classify data -m stored/net.onnx {ON_CPU} -o stored/finished.jsonl -k 2 --resume",
    f"classify data {MINDIR} -o stored/stopped.csv --min-score 0.2 --shard 1/1",
    f"classify data {MINDIR} -o stored/stopped.csv --min-score 0.3 --shard 1/1 --resume",
    f"classify data {MINDIR} -o stored/stopped.csv --min-score 0.2 --shard 1/1 --resume",
    f"eval data -m stored/net.onnx {ON_CPU} --json --min-top1 0.9 --junit junit.xml",
    f"eval data -m stored/net.onnx {ON_CPU} --json --baseline stored/finished.jsonl",
    "inspect stored/net.onnx --json",
    "inspect net.mindir --json",
    "preprocess data/one/cat.jpg -m net.mindir -o cat.npy",
    f"run net.mindir cat.npy -o out.npz {ON_CPU}",
    "op reduce-min cat.npy",
    "classify data -m nothing.onnx",
    "classify",
]
HELP = "bench classify convert devices eval inspect optimize preprocess run serve".split()
HELP += ["devices check", "op fft", "op reduce-min"]


def lay_out_inputs():
    for name, folder in (("cat", "one"), ("espresso", "two"), ("rocket", "two")):
        os.makedirs(f"data/{folder}", exist_ok=True)
        shutil.copyfile(ROOT / f"test_data/{name}.jpg", f"data/{folder}/{name}.jpg")
    Path("data/two/broken.jpg").write_text("no picture")
    for path in Path("data").rglob("*.jpg"):
        os.utime(path, (1e9, 1e9))
    shutil.copyfile(ROOT / "tests/data/mindir/ms2.10_resnet.mindir", "net.mindir")
    Path("names.txt").write_text("zero one two three 4 5 6 7 8 9".replace(" ", "\n"))
    Path("list.txt").write_text("data/one/cat.jpg\ndata/two\n")


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return {
        p.name: [p.kind.name, None if p.kind is p.KEYWORD_ONLY else n, p.default is p.empty]
        for n, p in enumerate(found)
    }


def use_the_api():
    graph = ic.load("net.mindir")
    context = ic.Context([ic.DeviceInfo("cpu", device_id=0, options={})], threads=1)
    steps = [preprocess.Decode(), preprocess.Resize(graph.inputs[0].shape[2:])]
    steps += [preprocess.Normalize([120] * 3, [60] * 3), preprocess.HWC2CHW()]
    tensor = preprocess.Execute(steps)(Path("data/one/cat.jpg").read_bytes())
    with ic.Model.build(graph, context, streams=1) as model:
        (logits,) = model.predict({model.inputs[0].name: tensor[None]})
        ran_on = [model.device, model.precision, *map(str, model.outputs)]
    results = ic.classify(["data", Path("missing.jpg")], graph, top_k=2, context=context)
    try:
        ic.classify("data", graph, context=ic.Context("no-such-device"))
    except ic.DeviceError as error:
        refusal = [error.kind, bool(error.hint)]
    queue, least = ops.Queue("cpu"), np.empty((), np.float32)
    size, executor = ops.reduce_min(queue.tensor(tensor), least)
    executor(queue.workspace(size), queue)
    functions = [ic.classify, ic.load, ic.Context, ic.DeviceInfo, ic.Model.build, ic.Result]
    functions += [ic.Model.predict, ic.Prediction, ops.Queue, ops.fft, ops.reduce_min]
    functions += [driver.Description, driver.Config, driver.Device.prepare, driver.Refusal]
    functions += [getattr(preprocess, name) for name in preprocess.__all__]
    return {
        "logits": logits.tolist(),
        "ran_on": ran_on,
        "results": [
            dataclasses.asdict(r) | {"error": bool(r.error), "index": r.index} for r in results
        ],
        "refusal": refusal,
        "least": float(least),
        "nodes": len(graph.to_onnx().graph.node) > 0,
        "names": {m.__name__: dict.fromkeys(m.__all__) for m in (ic, driver, ops, preprocess)},
        "parameters": {f.__qualname__: parameters(f) for f in functions},
    }


def transcript(run):
    """Work in the current folder. `run` takes arguments, and returns the exit code and stdout."""
    lay_out_inputs()
    shutil.copytree(HERE / "stored", "stored")
    seen = {"api": use_the_api()}
    for line in COMMANDS:
        code, text = run(shlex.split(line))
        seen[line] = {"code": code, "stdout": parsed(text, "--json" in line, "jsonl" in line)}
    for name in HELP:
        seen[name + " --help"] = dict.fromkeys(
            re.findall(r" (--?\w[\w-]*)", run([*name.split(), "--help"])[1])
        )
    seen["files"] = {
        "finished": parsed(Path("stored/finished.jsonl").read_text(), False, True),
        "stopped": parsed(Path("stored/stopped.csv").read_text(), False, False),
        "sorted": sorted(map(str, Path("sorted").rglob("*.jpg"))),
        "cases": re.findall(r'<testcase [^>]*name="([^"]*)"', Path("junit.xml").read_text()),
        "outputs": np.load("out.npz")["output_0"].tolist(),
    }
    return json.loads(json.dumps(seen))


def parsed(text, is_json, is_jsonl):
    if is_json:
        return json.loads(text)
    if is_jsonl:
        return [json.loads(line) for line in text.splitlines()]
    parts = re.split(r"(-?\d+\.\d+(?:e-\d+)?)", text)
    return [float(part) if n % 2 else part for n, part in enumerate(parts)]


def as_process(arguments):
    command = [sys.executable, "-m", "infer_cli", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    return done.returncode, done.stdout


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    lay_out_inputs()
    os.mkdir("stored")
    for line in STORING:
        as_process(shlex.split(line))
    recipe = json.loads(as_process(["inspect", "stored/net.onnx", "--json"])[1])["recipe"]
    Path("stored/recipe.toml").write_text(recipe["toml"])
    shutil.copytree("stored", HERE / "stored")
    os.chdir(tempfile.mkdtemp())
    (HERE / "expected.json").write_text(json.dumps(transcript(as_process)) + "\n")
