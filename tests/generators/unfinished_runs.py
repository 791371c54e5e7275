"""Have an earlier release begin the jobs whose answers a later one corrects, and stop halfway.

    python tests/generators/unfinished_runs.py PATH/TO/infer-cli    # of c427285

Writes tests/data/unfinished_c427285. In each folder the job has done in/a.png, but not in/b.png.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))
from common import DATA, RED, color_model, save_color, save_model

BYTES = """(float[N,3,8,8] x) => (uint8[N,3] y) <float scale = {0.00390625}> {
    pooled = GlobalAveragePool(x)  flat = Flatten(pooled)  p = Softmax(flat)
    y = QuantizeLinear(p, scale) }"""
LABELS = {
    "code_page": "ação\ncoração\nmaçã\n".encode("cp1252"),
    "numbered": b"red 0\ngreen 1\nblue 2\n",
}

for name in ("self_scaling", "tagger", "training_mode", "bytes", *LABELS):
    folder, options = DATA / "unfinished_c427285" / name, []
    folder.mkdir(parents=True)
    if name in LABELS:
        color_model(folder / "model.onnx")
        (folder / "names.txt").write_bytes(LABELS[name])
        options = ["--labels", "names.txt"]
    elif name == "bytes":
        save_model(folder / "model.onnx", BYTES)
    else:
        for file in (DATA / "faults" / name).iterdir():
            if file.suffix != ".png":
                shutil.copy(file, folder)
    os.utime(save_color(folder / "in/a.png", RED), (0, 0))
    command = ["classify", "in", "-m", "model.onnx", "-o", "out.jsonl", *options]
    subprocess.run([sys.argv[1], *command], cwd=folder, check=True)
    save_color(folder / "in/b.png", RED)
    state = folder / "out.jsonl.state"
    state.write_text(state.read_text().replace('"finished"', '"stopped"'))
