"""IMAGES [ROUNDS [NAME...]]: four models on a CPU with many cores, beside the OpenVINO scripts.

Everything runs in this environment, which needs timm and an OpenVINO without its telemetry package.
The weights are seeded, so the guard is timed by at_share.py, at the shares that real weights give.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import measuring
from measuring import alternate, measure, median, ratio, target
from workshop import HERE, WORK, linked


class Case(NamedTuple):
    architecture: str
    images: int
    shares: tuple[float, float]  # Run again after bfloat16, and after int8.
    goal: float  # Over the tuned script.
    fast_goal: float | None = None


CASES = {
    "resnet50": Case("resnet50", 3000, (0.018, 0.03), 1.3, 2.5),
    "mobilenet": Case("mobilenetv3_small_100", 8000, (0.27, 0.15), 2),
    "efficientnet": Case("efficientnet_b0", 3000, (0.04, 0.22), 1.4, 1.8),
    "vit": Case("vit_base_patch16_224", 600, (0.02, 0.05), 1.3, 1.8),
    "resnet50-int8": Case("resnet50", 3000, (0.018, 0.03), 1.3),
}
_QUANTIZE = """
import sys, onnx, pathlib
from infer_cli.precision.fast import quantize
from infer_cli.spec import options, resolve
from infer_cli.spec.families import stored
spec = resolve.resolve(options.ModelOptions(sys.argv[1]))
samples = [spec.preprocessor.sample(p.read_bytes()) for p in pathlib.Path(sys.argv[2]).iterdir()]
model = quantize(spec, samples, "openvino", 4)
onnx.helper.set_model_props(model, stored.to_metadata(spec))
onnx.save(model, sys.argv[3])
"""


def links(photos, count):
    return linked(f"links-{count}", photos, count)


def model_of(name, photos):
    """Export the model, and quantise it if its name says so."""
    if not (path := WORK / f"seeded-{name}.onnx").exists():
        few = links(photos, 16)
        export = [sys.executable, HERE / "peers/export_timm.py", CASES[name].architecture]
        measure([*export, path, few], OMP_NUM_THREADS="4")
        if name.endswith("int8"):
            measure([sys.executable, "-c", _QUANTIZE, path, few, path], OPENBLAS_NUM_THREADS="1")
    return path


def contenders(name, model, folder):
    ours = [sys.executable, HERE / "at_share.py", *CASES[name].shares, "classify", folder]
    commands = {
        "infer-cli": [*ours, "-m", model],
        "--fast": [*ours, "-m", model, "--fast"],
        "tuned": [sys.executable, HERE / "peers/openvino_tuned.py", model, folder],
        "best": [sys.executable, HERE / "peers/openvino_best.py", model, folder],
    }
    return {key: c for key, c in commands.items() if key != "--fast" or CASES[name].fast_goal}


def warm_up(name, photos):
    commands = contenders(name, model_of(name, photos), links(photos, CASES[name].images // 6))
    for key in sorted(commands.keys() - {"tuned"}, reverse=True):
        print(f"{name}, first run of {key}: {measure(commands[key]).seconds:.1f} s", flush=True)


def contest(name, photos, rounds):
    case = CASES[name]
    runs = alternate(contenders(name, model_of(name, photos), links(photos, case.images)), rounds)
    rates = ", ".join(f"{key} {case.images / median(each):,.0f}" for key, each in runs.items())
    print(f"{name}, {case.images:,} images, a second: {rates}")
    for key, goal in (("infer-cli", case.goal), ("--fast", case.fast_goal)):
        if goal:
            print(f"  {key} over the best script: {ratio(runs['best'], runs[key]):.3f}")
            target(f"{key} over the tuned script", ratio(runs["tuned"], runs[key]), at_least=goal)


if __name__ == "__main__":
    if find_spec("openvino_telemetry"):
        raise SystemExit("the scripts would send telemetry: pip uninstall openvino-telemetry")
    folder, rounds, *names = [*sys.argv[1:], "3"][: max(2, len(sys.argv) - 1)]
    photos, names = sorted(Path(folder).resolve().iterdir()), names or CASES
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed packages come with bytecode.
    os.environ |= {"INFER_CLI_CACHE": str(WORK / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    links(photos, 16)
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: model_of(name, photos), names))
    for name in names:
        warm_up(name, photos)
        contest(name, photos, int(rounds))
    sys.exit(bool(measuring.missed))
