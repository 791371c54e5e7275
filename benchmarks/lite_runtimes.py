"""Compare a TFLite or MindSpore Lite model's answers, or its rate, with its own runtime's.

    pip install ai-edge-litert
    python benchmarks/lite_runtimes.py PHOTOS MODEL... [--recipe NAME] [--rates]

Both sides get the same tensors, and one thread. A .ms file needs `--ms-runtime PROGRAM`, which is
tests/generators/ms_runtime.cc, built as ms_cases.py there builds it.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import infer_cli as ic

DEVICES = ("cpu", "openvino")


def litert(path, delegate=True):
    """Return a function that runs one image. Without XNNPACK, LiteRT uses its other kernels."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.AUTO if delegate else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runtime = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
    runtime.allocate_tensors()
    source, result = runtime.get_input_details()[0], runtime.get_output_details()[0]

    def run(batch):
        runtime.set_tensor(source["index"], batch)
        runtime.invoke()
        return runtime.get_tensor(result["index"])

    return run


def ours(path, device):
    model = ic.Model.build(ic.load(path), ic.Context(device, threads=1, precision="fp32"))
    return lambda batch: model.predict([batch])[0]


def answers(run, samples):
    return np.array([run(sample[None]).ravel() for sample in samples], np.float64)


def ms_answers(program, path, samples):
    with tempfile.TemporaryDirectory() as folder:
        np.array(samples).tofile(f"{folder}/inputs")
        subprocess.run([program, path, f"{folder}/inputs", folder], check=True, capture_output=True)
        return np.fromfile(f"{folder}/0", np.float32).reshape(len(samples), -1)


def agreement(got, expected):
    same = np.mean(got.argmax(1) == expected.argmax(1))
    return (
        f"{same:.1%} same class, error {np.abs(got - expected).max() / np.abs(expected).max():.0e}"
    )


def rate(run, sample, seconds=1):
    run(sample[None])
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        run(sample[None])
        count += 1
    return f"{count / elapsed:.0f}/s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--recipe")
    parser.add_argument("--rates", action="store_true")
    parser.add_argument("--ms-runtime")
    options = parser.parse_args()
    photos = sorted(options.photos.iterdir())[: 1 if options.rates else None]
    for path in options.models:
        with ic.Classifier(path, recipe=options.recipe) as classifier:
            samples = [classifier.spec.preprocessor.sample(photo.read_bytes()) for photo in photos]
        runs = {device: ours(path, device) for device in DEVICES}
        if options.rates:
            row = {
                name: rate(run, samples[0])
                for name, run in {**runs, "LiteRT": litert(path)}.items()
            }
        else:
            if path.suffix == ".ms":
                expected = ms_answers(options.ms_runtime, path, samples)
            else:
                expected = answers(litert(path), samples)
                runs["LiteRT without XNNPACK"] = litert(path, delegate=False)
            row = {name: agreement(answers(run, samples), expected) for name, run in runs.items()}
        print(path.name, *(f"{name}: {text}" for name, text in row.items()), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
