"""[rates] [memory]: reading archives, a table and S3, beside reading a folder.

It needs the dev extra, INFER_CLI_TEST_DATA, and SeaweedFS's program in INFER_CLI_TEST_WEED. The S3
server, and the proxy that delays each request, share the processors with the command.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import measuring
from measuring import alternate, measure, ratio, show, target
from workshop import HERE, WORK, folder_of, ours

IMAGES, ROUNDS = 2000, 3
FEW, MANY = 10_000, 100_000
FLAT = 1.1  # The most that memory may grow from FEW to MANY.


def pack(folder, *names):
    subprocess.run([sys.executable, HERE / "pack.py", folder, *names], check=True)
    return names


def rates(s3_url):
    folder = folder_of("imagenet", IMAGES)
    files = [WORK / f"photos.{ending}" for ending in ("tar", "tar.gz", "zip", "parquet")]
    pack(folder, *files, prefix := f"{s3_url}/imagenet")
    inputs = {"folder": folder, **{path.name: path for path in files}, "S3, 50 ms later": prefix}
    commands = {name: ours(place, "-m", "resnet18") for name, place in inputs.items()}
    measure(commands["folder"])  # This warms the caches.
    show(runs := alternate(commands, ROUNDS))
    classes = {
        name: [line.split("\t")[1] for line in each[0].output.splitlines()]
        for name, each in runs.items()
    }
    for name in list(inputs)[1:]:
        assert classes[name] == classes["folder"]
        least = 0.9 if name.startswith("S3") else 0.95
        target(f"{name}, over the folder's rate", ratio(runs["folder"], runs[name]), at_least=least)


def memory(s3_url):
    subprocess.run([sys.executable, HERE / "thumbnails.py", WORK, str(FEW), str(MANY)], check=True)
    options = ["-m", WORK / "tiny.onnx", "-o", WORK / "out.jsonl", "--overwrite"]
    for form in (f"{WORK}/{{}}.tar", f"{WORK}/{{}}.tar.gz", f"{s3_url}/{{}}"):
        places = [pack(WORK / f"thumbnails-{n}", form.format(n))[0] for n in (FEW, MANY)]
        few, many = (measure(ours(place, *options)) for place in places)
        what = (
            f"{places[1]}: {many.seconds:.0f} s; {many.megabytes:.0f} MB over {few.megabytes:.0f}"
        )
        target(what, many.megabytes / few.megabytes, at_most=FLAT)


WORK.mkdir(exist_ok=True)
with tempfile.TemporaryDirectory() as scratch:
    command = [sys.executable, HERE / "slow_s3.py", Path(scratch)]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as server:
        os.environ |= dict(pair.split("=", 1) for pair in server.stdout.readline().split())
        for benchmark in (rates, memory):
            if benchmark.__name__ in (sys.argv[1:] or ["rates", "memory"]):
                benchmark("s3://photos")
sys.exit(bool(measuring.missed))
