"""What the tests share: data, a way to run the command, and tiny models with obvious answers."""

import contextlib
import io
import json
import os
import pty
import subprocess
import sys
import termios
import textwrap
import threading
from pathlib import Path

import in_process
import numpy as np
import onnx
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
PHOTOS = ROOT / "test_data"
COMMAND = [sys.executable, "-m", "infer_cli"]
RED, GREEN, BLUE = (230, 20, 20), (20, 230, 20), (20, 20, 230)
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]

# As sitecustomize.py, this makes a picture of 13 x 13 pixels crash the process that decodes it.
CRASHING_DECODER = """
import os, signal
from PIL import ImageFile
load = ImageFile.ImageFile.load
def crash(image):
    if image.size == (13, 13):
        os.kill(os.getpid(), signal.SIGSEGV)
    return load(image)
ImageFile.ImageFile.load = crash
"""


def whole_set(name):
    """A folder of the full test data, which is not part of the repository."""
    if not (root := os.environ.get("INFER_CLI_TEST_DATA")):
        pytest.skip("INFER_CLI_TEST_DATA is not set")
    return Path(root, name)


def either_set(which, name):
    return DATA / name if which == "selection" else whole_set(name)


def cli(*arguments, code=0, process=False, stdin=None, env=None):
    """Run the command and check its exit code, unless that is None.

    It runs in this process, which is far quicker, unless it needs what only a process has: its own
    stdin, environment or signal handlers.
    """
    arguments = [*map(os.fspath, arguments)]
    on_main_thread = threading.current_thread() is threading.main_thread()
    if process or stdin or env or {"serve", "--ray"} & {*arguments} or not on_main_thread:
        done = subprocess.run(
            [*COMMAND, *arguments],
            input=stdin or b"",
            capture_output=True,
            env=os.environ | (env or {}),
            timeout=600,
        )
    else:
        done = in_process.run(arguments)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr
    assert code is None or done.returncode == code, done.stderr
    return done


def records(*arguments, **more):
    return parse_jsonl(cli("classify", "--format", "jsonl", *arguments, **more).stdout)


def parse_jsonl(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def save_model(path, text, metadata=None, opset=20, **weights):
    """Save a graph spelt in ONNX's text form."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 3, "vendor": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    onnx.helper.set_model_props(model, metadata or {})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return Path(path)


def color_model(path, shape="N,3,8,8", then="Identity", classes=3, metadata=None):
    """Classes 0, 1 and 2 are the means of the three channels. Any others score far lower."""
    weights = np.eye(3, classes, dtype=np.float32)
    bias = np.where(np.arange(classes) < 3, 0, -100).astype(np.float32)
    text = f"""(float[{shape}] x) => (float[{shape.partition(",")[0]},{classes}] y) {{
        pooled = GlobalAveragePool(x)  flat = Flatten(pooled)  logits = Gemm(flat, w, b)
        y = {then}(logits) }}"""
    return save_model(path, text, metadata, w=weights, b=bias)


def named_color_model(folder, shape="N,3,8,8", labels=("red", "green", "blue")):
    """A colour model that brings its recipe and labels, so that nothing is guessed."""
    steps = f'op="resize"\nsize=[8,8]\n[[step]]\nop="normalize"\nmean={MEAN}\nstd={STD}'
    metadata = {"infer_cli.recipe": f"[[step]]\n{steps}", "infer_cli.labels": json.dumps(labels)}
    return color_model(folder / "m.onnx", shape, classes=len(labels), metadata=metadata)


def on_terminal(*arguments, env=None):
    """Run the command with stderr on a terminal, and return what was drawn there."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    streams = {"stdout": subprocess.DEVNULL, "stderr": theirs}
    with subprocess.Popen([*COMMAND, *arguments], env=os.environ | (env or {}), **streams):
        os.close(theirs)
        drawn = b""
        with contextlib.suppress(OSError):
            while data := os.read(ours, 1 << 16):
                drawn += data
    os.close(ours)
    return drawn.decode()


def encoded(picture, format="PNG", **settings):
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    picture.save(file := io.BytesIO(), format, **settings)
    return file.getvalue()


def save_color(path, color=RED, size=(12, 10)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(encoded(Image.new("RGB", size, color)))
    return Path(path)


def cat(size=None):
    picture = Image.open(PHOTOS / "cat.jpg").convert("RGB")
    return picture.resize(size) if size else picture


def many_photos(count):
    cat((420, 300)).save("photo.png")
    os.mkdir("in")
    for number in range(count):
        os.link("photo.png", f"in/{number:05}.png")


def softmax(x):
    exps = np.exp(np.asarray(x, np.float64) - np.max(x))
    return exps / exps.sum()


def assert_matches(outputs, expected, tolerance=2e-5):
    """Compare with an .npz of output_0, output_1, ..., relative to each one's largest value."""
    assert len(outputs) == sum(key.startswith("output_") for key in expected)
    for number, output in enumerate(outputs):
        want = expected[f"output_{number}"]
        assert (number, output.dtype, output.shape) == (number, want.dtype, want.shape)
        want = want.astype(np.float64)
        np.testing.assert_allclose(output, want, 0, tolerance * np.abs(want).max())


def inputs_of(expected):
    return [expected[key] for key in sorted(expected) if key.startswith("input_")]


def peak_megabytes(*arguments, code=0):
    """Run the command from a small parent, whose own memory the child would otherwise inherit."""
    launcher = (
        "import os, subprocess, sys; child = subprocess.Popen(sys.argv[1:], stdout=-3);"
        "_, status, usage = os.wait4(child.pid, 0);"
        "print(os.waitstatus_to_exitcode(status), usage.ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", launcher, *COMMAND, *map(str, arguments)], capture_output=True
    )
    status, peak = map(int, done.stdout.split())
    assert status == code, done.stderr
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def plugin(folder, name, source):
    """Lay out a package that registers the class `Driver`, and give the environment to find it."""
    (info := folder / f"{name}-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[infer_cli.devices]\n{name} = {name}_driver:Driver\n")
    (folder / f"{name}_driver.py").write_text(textwrap.dedent(source))
    return on_path(folder)


def on_path(folder):
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def need_opencl():
    """Skip where there is no driver, except in CI, which installs one."""
    import infer_cli as ic
    from infer_cli.devices import registry

    try:
        registry.open_device(ic.DeviceInfo("opencl"))
    except ic.DeviceError as error:
        (pytest.fail if os.environ.get("INFER_CLI_TEST_OPENCL") else pytest.skip)(str(error))
