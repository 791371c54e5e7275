"""Convert networks to MindSpore Lite's format, and store its runtime's outputs beside them.

    pip install mindspore-lite==2.0.0 numpy    # on Python 3.7, with g++
    INFER_CLI_TEST_DATA=FOLDER python tests/generators/ms_cases.py    # the committed cases
    python tests/generators/ms_cases.py FOLDER SOURCE[:FORM,...]...   # any others

A source is a MindIR, ONNX or TFLite file, with an .npz beside it whose `input_0` is a batch of
images. Quantisation is calibrated on those.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import mindspore_lite as lite
import numpy as np

DATA = Path(__file__).parents[1] / "data"
PACKAGE = Path(lite.__file__).parent
LIBRARY = PACKAGE / "lib/libmindspore_converter.so"
DTYPES = {32: np.int8, 34: np.int32, 37: np.uint8, 42: np.float16, 43: np.float32}
KINDS = {".mindir": lite.FmkType.MINDIR, ".onnx": lite.FmkType.ONNX, ".tflite": lite.FmkType.TFLITE}
WEIGHTS = "[common_quant_param]\nquant_type=WEIGHT_QUANT\nmin_quant_weight_size=0\n"
WEIGHTS += "min_quant_weight_channel=0\nbit_num={}\nenable_encode={}\n"
FULL = """[common_quant_param]
quant_type=FULL_QUANT
bit_num=8
[data_preprocess_param]
calibrate_path={name}:{folder}
calibrate_size={count}
input_type=BIN
[full_quant_param]
activation_quant_method=MAX_MIN
bias_correction=false
"""
CONFIGS = {
    "weights8": WEIGHTS.format(8, "false"),
    "packed5": WEIGHTS.format(5, "true"),
    "packed12": WEIGHTS.format(12, "true"),
    "encoded": WEIGHTS.format(8, "true"),  # Indexed or sparse, wherever that is smaller.
    "entropy": WEIGHTS.format(0, "true").replace("size=0", "size=1000"),
}
NETWORKS = "alexnet_lrn convnext densenet efficientnet inception mobilenetv3 semantics".split()
NETWORKS += "resnet_pad shufflenet swin vit".split()
CASES = [
    *(f"{{exports}}/ms2.0_{name}.mindir" for name in NETWORKS),
    "{exports}/ms2.0_mobilenetv2.mindir:float16,weights8,packed5,packed12,int8",
    "{exports}/ms2.0_resnet.mindir:entropy",
    "{data}/lite/pruned_float.tflite:encoded",
]


def build_runtime(folder):
    """Compile ms_runtime.cc. The wheel's own `Model` fails on files with quantised weights."""
    source, program = Path(__file__).with_name("ms_runtime.cc"), f"{folder}/ms_runtime"
    flags = [f"-I{PACKAGE}", "-D_GLIBCXX_USE_CXX11_ABI=0", "-Wl,--allow-shlib-undefined"]
    subprocess.run(
        ["g++", *flags, source, LIBRARY, LIBRARY.with_name("libmindspore_core.so"), "-o", program],
        check=True,
    )
    return program


def predict(runtime, path, images):
    """Return the name of a model's input, and each of its outputs for all the images."""
    with tempfile.TemporaryDirectory() as folder:
        images.tofile(f"{folder}/inputs")
        printed = subprocess.check_output([runtime, path, f"{folder}/inputs", folder], text=True)
        name, *lines = printed.splitlines()
        outputs = []
        for number, line in enumerate(lines):
            code, _, *sizes = map(int, line.split())
            outputs.append(np.fromfile(f"{folder}/{number}", DTYPES[code]).reshape(-1, *sizes))
    return name, outputs


def write(source, stem, config="", fp16=False):
    converter = lite.Converter()
    converter.save_type, converter.weight_fp16 = lite.ModelType.MINDIR_LITE, fp16
    with tempfile.NamedTemporaryFile("w") as file:
        print(config, file=file, flush=True)
        converter.convert(KINDS[source.suffix], str(source), str(stem), "", config and file.name)
    path = Path(f"{stem}.ms")
    path.chmod(0o644)
    return path


def convert(runtime, source, form, folder):
    images = np.load(source.with_suffix(".npz"))["input_0"]
    images = images if source.suffix == ".tflite" else images.transpose(0, 2, 3, 1)
    stem = folder / f"ms_{source.stem.replace('_float', '').split('.0_')[-1]}_{form}"
    with tempfile.TemporaryDirectory() as scratch:
        config = CONFIGS.get(form, "")
        if form == "int8":
            name, _ = predict(runtime, write(source, stem), images)
            for number, image in enumerate(images):
                image.tofile(f"{scratch}/{number}.bin")
            config = FULL.format(name=name, folder=scratch, count=len(images))
        path = write(source, stem, config, form == "float16")
    if form == "entropy":  # It is refused, so it needs no outputs.
        return
    images = images[: 2 if "vit" in source.stem else 1]  # That one has a batch of 2.
    if source.suffix == ".mindir":  # Whole numbers keep the stored input small.
        images = images.round()
    outputs = {f"output_{n}": output for n, output in enumerate(predict(runtime, path, images)[1])}
    np.savez_compressed(f"{stem}.npz", input_0=images, **outputs)


def main(runtime, folder=DATA / "lite", *choices):
    for choice in choices or CASES:
        choice = choice.format(data=DATA, exports=f"{os.getenv('INFER_CLI_TEST_DATA')}/mindir")
        source, _, forms = choice.partition(":")
        for form in (forms or "float").split(","):
            arguments = runtime, Path(source), form, Path(folder)
            child = multiprocessing.Process(target=convert, args=arguments)  # It may crash.
            child.start()
            child.join()
            print(source, form, "failed" if child.exitcode else "done")


if __name__ == "__main__":
    if "LD_PRELOAD" not in os.environ:  # Calibration finds its runtime only if that loads first.
        paths = {
            "LD_PRELOAD": str(LIBRARY),
            "LD_LIBRARY_PATH": f"{LIBRARY.parent}:{sys.prefix}/lib",
        }
        os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, **paths})
    os.environ["LD_PRELOAD"] = ""
    with tempfile.TemporaryDirectory() as build:
        main(build_runtime(build), *sys.argv[1:])
