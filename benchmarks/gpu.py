"""IMAGES CAMERA [NAME...]: the cuda device beside its peers, on links to the JPEGs in two folders.

It needs timm and torchvision beside the cuda extra. The weights are seeded, so that it runs without
a network. The exit code is 1 if a target is missed.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import measuring
from measuring import Run, alternate, measure, median, ratio, show, target
from workshop import HERE, WORK, linked, photos_in

MODELS = {
    "resnet50": "resnet50.a1_in1k",
    "vit": "vit_base_patch16_224",
    "convnext": "convnext_tiny",
    "swin": "swin_tiny_patch4_window7_224",
    "mobilenet": "mobilenetv3_large_100",
}
IMAGES, CAMERA = (Path(folder).resolve() for folder in sys.argv[1:3])


def links(count, source=IMAGES):
    return linked(f"gpu-{source.name}-{count}", photos_in(source), count)


def checkpoint(name):
    """Make the model if it is new, and have infer-cli cache what it prepares for it."""
    if not (folder := WORK / f"gpu-{name}").exists():
        measure([sys.executable, HERE / "peers/seeded_timm.py", MODELS[name], folder])
        measure([*ours(links(1), name), "--device", "cuda"])
    return folder


def ours(folder, model="resnet50", command="classify"):
    return [sys.executable, "-m", "infer_cli", command, folder, "-m", checkpoint(model)]


def peer(name, folder):
    return [sys.executable, HERE / f"peers/with_{name}_on_gpu.py", checkpoint("resnet50"), folder]


def steady(name, command, count):
    """Return the whole run, and its rate between a tenth of the records and the last."""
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
    rate = (count - min(times)) / (times[count] - times[min(times)])
    figures = f"{run.seconds:7.1f} s, {rate:7,.0f} a second once steady, {run.megabytes:,.0f} MB"
    print(f"  {name:<12}{count:8,} files{figures}", flush=True)
    return run, rate


def imagenet():
    """ResNet-50 on ImageNet's JPEGs, in a long job"""
    long, rate = steady("infer-cli", ours(links(200_000)), 200_000)
    target("images a second", rate, at_least=22_000)
    short, _ = steady("infer-cli", ours(links(20_000)), 20_000)
    target("memory at ten times the files", long.megabytes / short.megabytes, at_most=1.1)


def peers():
    """ResNet-50 on 20,000 files, beside the tuned script, and once beside timm's loader"""
    folder = links(20_000)
    commands = [("infer-cli", ours(folder)), ("torchvision", peer("torchvision", folder))]
    rounds = [
        {name: steady(name, command, 20_000) for name, command in commands[:: (-1) ** number]}
        for number in range(3)
    ]
    speeds = [each["torchvision"][0].seconds / each["infer-cli"][0].seconds for each in rounds]
    target("whole processes, speed over the tuned script", statistics.median(speeds), at_least=1)
    steady("timm", peer("timm", links(10_000)), 10_000)


def camera():
    """ResNet-50 on photographs of 8 to 12 megapixels"""
    _, rate = steady("infer-cli", ours(links(20_000, CAMERA)), 20_000)
    target("images a second", rate, at_least=2000)


def short():
    """Short jobs with no options, beside each device by name"""
    measure(ours(links(1)))
    show(runs := alternate({"one image": ours(links(1))}, 5))
    target("seconds for one image", median(runs["one image"]), at_most=1.5)
    for count in (300, 1000):
        measure(job := ours(links(count)))
        named = {device: [*job, "--device", device] for device in ("cpu", "cuda")}
        show(runs := alternate({"auto": job, **named}, 3))
        target(f"{count:,} files, speed over --device cpu", ratio(runs["cpu"], runs["auto"]), 0.95)


def vit():
    """ViT-B/16 from file to label, beside timm's model alone under torch.compile"""
    command = [sys.executable, HERE / "peers/compiled_timm.py", checkpoint("vit")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as compiled:

        def compiled_rate():
            compiled.stdin.write(b"\n")
            compiled.stdin.flush()
            return float(compiled.stdout.readline())

        compiled.stdout.readline()
        before = compiled_rate()
        _, rate = steady("infer-cli", ours(links(60_000), "vit"), 60_000)
        after = compiled_rate()
    print(f"  torch.compile, before and after: {before:,.0f} and {after:,.0f} a second")
    target("share of that", 2 * rate / (before + after), at_least=0.9)


def others():
    """Other networks"""
    for name in ("convnext", "swin", "mobilenet"):
        steady(name, ours(links(60_000), name), 60_000)


def stages():
    """ResNet-50 alone, and the microseconds of each stage when they do not overlap"""
    options = ["--device", "cuda", "--seconds", "1", "--json"]
    (found,) = json.loads(measure([*ours(links(1000), command="bench"), *options]).output)["runs"]
    print("  ", {stage: round(1000 * ms, 1) for stage, ms in found["stages_ms"].items()})
    target("model alone, images a second", found["model_rate"], at_least=30_000)


EVERY = {f.__name__: f for f in (imagenet, peers, camera, short, vit, others, stages)}

if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed packages come with bytecode.
    os.environ["INFER_CLI_CACHE"] = str(WORK / "cache")
    chosen, _ = sys.argv[3:] or EVERY, links(1)
    wanted = {"vit": ["vit"], "others": ["convnext", "swin", "mobilenet"]}
    with ThreadPoolExecutor() as pool:
        list(pool.map(checkpoint, {m for name in chosen for m in wanted.get(name, ["resnet50"])}))
    for name in chosen:
        print(f"{name}: {EVERY[name].__doc__}", flush=True)
        EVERY[name]()
    sys.exit(bool(measuring.missed))
