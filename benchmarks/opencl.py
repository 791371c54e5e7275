"""[PART...]: the opencl device on an NVIDIA card, with the data there, each beside its baseline.

It needs PyTorch with CUDA, timm and SciPy. The exit code is 1 if a target is missed.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import measuring
import numpy as np
import pyopencl
import scipy.fft
import timm
import torch
from measuring import measure, target

import infer_cli as ic
from infer_cli import ops


def contest(contenders, calls=10, rounds=7):
    """Median seconds a call, in turn. Each contender is a call and a way to wait for it."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, (call, wait) in contenders.items():
            start = time.perf_counter()
            for _ in range(calls):
                call()
            wait()
            times[name].append((time.perf_counter() - start) / calls)
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    print("  " + ", ".join(f"{name} {1000 * seconds:.3f} ms" for name, seconds in medians.items()))
    return medians.values()


def resnet50():
    """ResNet-50 in fp32 with seeded weights, in batches of 128"""
    x = np.random.default_rng(0).normal(size=(128, 3, 224, 224)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        measure(
            [
                sys.executable,
                Path(__file__).parent / "peers/seeded_timm.py",
                "resnet50.a1_in1k",
                folder,
            ]
        )
        model = ic.Model.build(ic.load(folder), ic.Context("opencl"))
        peer = timm.create_model(f"local-dir:{folder}", pretrained=True).eval().cuda()
    (logits,), program = model.predict([x]), model.executable
    plan = program.plan({model.inputs[0].name: x})
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    with torch.inference_mode():
        expected = peer(batch := torch.from_numpy(x).cuda()).cpu().numpy()
        ours, theirs = contest(
            {
                "opencl": (
                    lambda: plan.executor(plan.workspace, program.queue),
                    program.queue.native.finish,
                ),
                "cuDNN": (lambda: peer(batch), torch.cuda.synchronize),
            },
            calls=3,
        )
    print(f"  cuDNN without TF32: {len(x) / theirs:,.0f} images a second")
    target(
        "error over the largest logit, in 1e-6",
        1e6 * np.abs(logits - expected).max() / np.abs(expected).max(),
        at_most=100,
    )
    target("images a second", len(x) / ours, at_least=2000)


def prepared(operator, x, shape):
    queue = ops.Queue("opencl")
    size, executor = operator(tensor := queue.tensor(x), out := queue.empty(shape, x.dtype))
    workspace = queue.workspace(size)
    return (lambda: executor(workspace, queue), queue._opencl.native.finish), queue, tensor, out


def reduce_min():
    """The least of 1 GiB of float32"""
    x = np.random.default_rng(0).random(1 << 28, np.float32) + 1
    ours, queue, tensor, out = prepared(ops.reduce_min, x, ())
    other, native = queue.workspace(x.nbytes), queue._opencl.native
    there = torch.from_numpy(x).cuda()
    spare = torch.empty_like(there)
    least, *copies = contest(
        {
            "opencl": ours,
            "OpenCL's copy": (
                lambda: pyopencl.enqueue_copy(native, other.buffer, tensor.memory.buffer),
                native.finish,
            ),
            "CUDA's copy": (lambda: spare.copy_(there), torch.cuda.synchronize),
        }
    )
    ours, copy = x.nbytes / least / 1e9, 2 * x.nbytes / min(copies) / 1e9
    print(f"  {ours:,.0f} GB/s, where a copy reads and writes {copy:,.0f}")
    target("the right answer", queue.read(out) == x.min(), at_least=1)
    target("share of the copy's bandwidth", min(copies) / 2 / least, at_least=0.8)


def fft():
    """4,096 transforms of 4,096 points"""
    x = np.random.default_rng(0).normal(size=(4096, 8192)).astype(np.float32).view(np.complex64)
    ours, queue, _, out = prepared(ops.fft, x, x.shape)
    there = torch.from_numpy(x).cuda()
    mine, cufft, host = contest(
        {
            "opencl": ours,
            "cuFFT": (lambda: torch.fft.fft(there), torch.cuda.synchronize),
            "SciPy": (lambda: scipy.fft.fft(x, workers=os.cpu_count()), lambda: None),
        }
    )
    expected = np.fft.fft(x.astype(np.complex128))
    target(
        "error over the peak, in 1e-6",
        1e6 * np.abs(queue.read(out) - expected).max() / np.abs(expected).max(),
        at_most=10,
    )
    target("speed over cuFFT", cufft / mine, at_least=0.5)
    target("speed over SciPy on every core", host / mine, at_least=1)


for part in (resnet50, reduce_min, fft):
    if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
        print(f"{part.__name__}: {part.__doc__}", flush=True)
        part()
sys.exit(bool(measuring.missed))
