"""Time each built-in architecture beside its own torch.onnx export, on `cpu` and `openvino`.

    python benchmarks/architectures.py [NAME...] [--device DEVICE] [--seconds SECONDS]

This times the model alone, as a long job runs it. On a CPU that is fp32, on one thread and one
image at a time. With `--device cuda` it is float16, in batches of 256. The two graphs take turns,
call by call, and the figure is the median of the pairs' ratios. A miss gives exit code 1.
"""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
from measuring import missed, target
from workshop import HERE, WORK, python_of

import infer_cli as ic
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.starting import start_runner
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

MODELS = """
    mobilenetv2_100 mobilenetv3_small_100 mobilenetv3_large_100 mobilenetv4_conv_small
    mobilenetv4_hybrid_medium efficientnet_b0 tf_efficientnetv2_b0 convnext_atto convnext_tiny
    convnextv2_atto vit_small_patch16_224 deit_tiny_distilled_patch16_224
    swin_tiny_patch4_window7_224 dinov2-small clip-vit-base-patch32 siglip-base-patch32
""".split()
FOLDER = WORK / "architectures"
IMAGE = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
FEWEST_PAIRS = 9


def prepare(path, device, cleanup):
    """Return a call to time, how many images it takes, and the model's outputs for IMAGE."""
    if device != "cuda":
        context = ic.Context(device, precision="fp32", threads=1)
        model = cleanup.enter_context(ic.Model.build(ic.load(path), context))
        return partial(model.predict, [IMAGE]), 1, model.predict([IMAGE])[0]
    spec = resolve(ModelOptions(path, recipe="torchvision"))  # 224 x 224 for both.
    runner = start_runner(spec, ic.Context("cuda"), RunOptions(), None)
    cleanup.callback(runner.close)
    return runner.model_call(IMAGE), runner.plan.batch_size, runner.model.predict([IMAGE])[0]


def seconds_for(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def compare(name, device, seconds):
    with ExitStack() as cleanup:
        ours, images, got = prepare(FOLDER / name, device, cleanup)
        export, as_many, expected = prepare(FOLDER / f"{name}.onnx", device, cleanup)
        times, end = {ours: [], export: []}, time.perf_counter() + seconds
        while time.perf_counter() < end or len(times[ours]) < FEWEST_PAIRS:
            for call in list(times)[:: -1 if len(times[ours]) % 2 else 1]:
                times[call].append(seconds_for(call) / (images if call is ours else as_many))
    ratio = statistics.median(b / a for a, b in zip(*times.values()))
    built, exported = (1 / statistics.median(each) for each in times.values())
    target(f"{name} on {device}, {built:.1f} images/s beside {exported:.1f}", ratio, at_least=0.97)
    difference = np.abs(got - expected).max() / np.abs(expected).max()
    target("  the logits' difference", difference, at_most=2e-2 if device == "cuda" else 1e-3)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("names", nargs="*", default=MODELS)
parser.add_argument("--device", action="append")
parser.add_argument("--seconds", type=float, default=5, help="for each model on each device")
options = parser.parse_args()
if absent := [name for name in options.names if not (FOLDER / f"{name}.onnx").exists()]:
    exporter = HERE / "peers/export_architecture.py"
    subprocess.run([python_of("timm"), exporter, FOLDER, *absent], check=True)
for name in options.names:
    for device in options.device or ("cpu", "openvino"):
        compare(name, device, options.seconds)
sys.exit(1 if missed else 0)
