"""IMAGES [COUNT]: the cuda device beside timm, on COUNT links to the JPEGs in IMAGES.

It needs timm beside the cuda extra. The model is ResNet-50 with seeded weights, so that it runs
without a network. The exit code is 1 if a target is missed.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measuring
from measuring import Run, measure, target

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


def timed(name, command, count):
    run, rate = watched(command, count)
    figures = f"{run.seconds:7.1f} s, {rate:7,.0f} a second once steady, {run.megabytes:,.0f} MB"
    print(f"  {name:<10}{count:8,} files{figures}", flush=True)
    return run.seconds, rate, run.megabytes


count = int(sys.argv[2]) if sys.argv[2:] else 200_000
with tempfile.TemporaryDirectory() as scratch:
    os.environ["INFER_CLI_CACHE"] = f"{scratch}/cache"
    model = f"{scratch}/model"
    with subprocess.Popen([sys.executable, HERE / "peers/seeded_resnet50.py", model]):
        many, few = (links(Path(scratch, str(n)), n) for n in (count, count // 10))
    options = ["-m", model, "--device", "cuda"]
    measure([*OURS, "classify", few / "0000000.jpg", *options])  # This fills the cache.
    *_, less_memory = timed("infer-cli", [*OURS, "classify", few, *options], count // 10)
    before = timed("infer-cli", [*OURS, "classify", many, *options], count)
    timm = timed("timm", [sys.executable, HERE / "peers/with_timm_on_gpu.py", model, many], count)
    after = timed("infer-cli", [*OURS, "classify", many, *options], count)
    seconds, rate, memory = map(statistics.median, zip(before, after))
    target("steady images a second", rate, at_least=10_000)
    target("steady speed over timm", rate / timm[1], at_least=5)
    target("whole processes, speed over timm", timm[0] / seconds, at_least=4)
    target("memory at ten times the files", memory / less_memory, at_most=1.1)
    found = json.loads(measure([*OURS, "bench", few, *options, "--seconds", "1", "--json"]).output)
    target("model alone, images a second", found["runs"][0]["model_rate"], at_least=30_000)
sys.exit(bool(measuring.missed))
