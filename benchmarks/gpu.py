"""IMAGES [COUNT]: the cuda device beside timm, on COUNT links to the JPEGs in IMAGES.

It needs timm beside the cuda extra. The model is ResNet-50 with seeded weights, so that it runs
without a network. The exit code is 1 if a target is missed.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measuring
from measuring import Run, measure, show, target

HERE = Path(__file__).parent
OURS = [sys.executable, "-m", "infer_cli"]


def links(folder, count):
    photos = itertools.cycle(sorted(Path(sys.argv[1]).resolve().iterdir()))
    folder.mkdir()
    for number, photo in zip(range(count), photos):
        (folder / f"{number:07}.jpg").symlink_to(photo)
    return folder


def watched(command, count):
    """The whole run, and its rate between a tenth of the records and the last."""
    start, times = time.perf_counter(), {}
    child = subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE)
    lines = 0
    while data := os.read(child.stdout.fileno(), 1 << 20):
        if (lines := lines + data.count(b"\n")) >= count // 10:
            times[lines] = time.perf_counter()
    _, status, usage = os.wait4(child.pid, 0)
    if status or lines != count:
        raise SystemExit(f"{command} failed, after {lines} records")
    run = Run(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, "")
    return run, (count - min(times)) / (times[count] - times[min(times)])


def median(values):
    return sorted(values)[len(values) // 2]


count = int(sys.argv[2]) if sys.argv[2:] else 200_000
with tempfile.TemporaryDirectory() as scratch:
    os.environ["INFER_CLI_CACHE"] = f"{scratch}/cache"
    measure([sys.executable, HERE / "peers/seeded_resnet50.py", model := f"{scratch}/model"])
    many, few = (links(Path(scratch, str(n)), n) for n in (count, count // 10))
    options = ["-m", model, "--device", "cuda"]
    (alone,) = json.loads(measure([*OURS, "bench", few, *options, "--json"]).output)["runs"]
    commands = {
        "infer-cli": [*OURS, "classify", many, *options],
        "timm": [sys.executable, HERE / "peers/with_timm_on_gpu.py", model, many],
    }
    results = {name: [] for name in commands}
    for name in ("infer-cli", "timm", "infer-cli", "infer-cli"):  # timm takes minutes.
        results[name].append(watched(commands[name], count))
    tenth, _ = watched([*OURS, "classify", few, *options], count // 10)

show({name: [run for run, _ in each] for name, each in results.items()})
ours, theirs = (median([run for run, _ in each]) for each in results.values())
rate, their_rate = (median([rate for _, rate in each]) for each in results.values())
print(f"  timm's steady rate: {their_rate:,.0f}; stages, ms an image: {alone['stages_ms']}")
target("steady images a second", rate, at_least=10_000)
target("steady speed over timm", rate / their_rate, at_least=5)
target("whole processes, speed over timm", theirs.seconds / ours.seconds, at_least=4)
target("model alone, images a second", alone["model_rate"], at_least=30_000)
target("memory at ten times the files", ours.megabytes / tenth.megabytes, at_most=1.1)
sys.exit(bool(measuring.missed))
