"""`eval` on 100,000 tiny images with a model of 21,000 classes, and its report in Chromium."""

import shutil
import subprocess
import sys
import time

import measuring
from measuring import measure, target
from workshop import HERE, INFER_CLI, WORK

IMAGES, CLASSES = 100_000, 21_000
MOST_MEGABYTES = 700
_MAKE_MODEL = """
import sys, numpy as np, onnx
text = '''<ir_version: 9, opset_import: ["": 20]>
    wide (float[N,3,4,4] x) => (float[N,K] y) { f = Flatten(x)  y = Gemm(f, w, b) }'''
model = onnx.parser.parse_model(text.replace("K", sys.argv[2]))
random, classes = np.random.default_rng(0), int(sys.argv[2])
for name, array in (("w", random.normal(0, 0.5, (48, classes))), ("b", np.full(classes, -9))):
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
onnx.save(model, sys.argv[1])
"""


def write_truth(path, labels_each):
    lines = ["path,labels\n" if labels_each > 1 else "path,label\n"]
    for number in range(IMAGES):
        labels = (str((number + 5000 * turn) % CLASSES) for turn in range(labels_each))
        lines.append(f"{number:06}.jpg,{';'.join(labels)}\n")
    path.write_text("".join(lines))
    return path


def time_page(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        steps = {
            "opening": (lambda: page.goto(path.as_uri()), 2),
            "a search": (lambda: page.fill("#filter", "jpg"), 0.5),
            "selecting all": (lambda: page.click("#select-all"), 0.5),
            "confirming all": (lambda: page.keyboard.press("c"), 1),
            "one more correction": (lambda: [*map(page.keyboard.press, ("ArrowRight", "k"))], 0.5),
        }
        for name, (step, most) in steps.items():
            start = time.perf_counter()
            step()
            page.evaluate("new Promise(requestAnimationFrame)")
            target(f"seconds for {name}", time.perf_counter() - start, at_most=most)


WORK.mkdir(exist_ok=True)
model, report = WORK / "wide.onnx", WORK / "large.html"
subprocess.run([sys.executable, HERE / "thumbnails.py", WORK, str(IMAGES)], check=True)
subprocess.run([sys.executable, "-c", _MAKE_MODEL, model, str(CLASSES)], check=True)
command = [INFER_CLI, "eval", WORK / f"thumbnails-{IMAGES}", "-m", model, "--json", "--truth"]
cases = {
    "one class": [write_truth(WORK / "one.csv", 1), "--report", report],
    "three labels": [write_truth(WORK / "three.csv", 3), "--scores", "sigmoid"],
}
for name, options in cases.items():
    run = measure([*command, *options])
    target(f"{name} an image, {run.seconds:.0f} s, MB", run.megabytes, at_most=MOST_MEGABYTES)
print(f"The report has {report.stat().st_size / 1e6:.1f} MB")
time_page(report)
sys.exit(bool(measuring.missed))
