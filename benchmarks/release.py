"""COMMIT: this checkout beside an earlier one. The exit code is 1 if it is slower or differs."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import measuring
from measuring import alternate, measure, ratio, show, target
from workshop import HERE, WORK, folder_of

NOISE = 1.03  # The allowance for a machine's noise.


def infer_cli(root, *arguments):
    """The command line that runs one checkout, with a cache of its own."""
    settings = [f"PYTHONPATH={root}", f"INFER_CLI_CACHE={scratch}/cache-{root.name}"]
    return ["env", *settings, sys.executable, "-P", "-m", "infer_cli", *arguments]


def compare(title, rounds, *arguments, served=False):
    print(title, flush=True)
    commands = {}
    for name, root in roots.items():
        device = ["--device", f"service:{scratch}/{name}/socket"] if served else []
        commands[name] = infer_cli(root, "classify", *arguments, *device)
    outputs = {measure(command).output for command in commands.values()}  # And warm the caches.
    show(runs := alternate(commands, rounds))
    target("the same records", len(outputs) == 1, at_least=1)
    target("time over the earlier one's", ratio(runs["now"], runs["before"]), at_most=NOISE)


os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed packages come with bytecode.
with tempfile.TemporaryDirectory() as scratch, ExitStack() as services:
    roots = {"now": HERE.parent, "before": Path(scratch, "earlier")}
    subprocess.run(["git", "clone", "--quiet", HERE.parent, roots["before"]], check=True)
    subprocess.run(["git", "-C", roots["before"], "checkout", "--quiet", sys.argv[1]], check=True)
    one, many = folder_of("imagenet", 1), folder_of("imagenet", 200)
    measure([sys.executable, HERE / "thumbnails.py", WORK, 10_000])
    tiny = [WORK / "thumbnails-10000", "-m", WORK / "tiny.onnx"]

    compare("One image", 31, one)
    compare("200 ImageNet JPEGs in fp32", 5, many, "--device", "cpu")
    compare("10,000 thumbnails into a resumable file", 7, *tiny, "-o", f"{scratch}/out.jsonl")
    for name, root in roots.items():
        command = infer_cli(root, "serve", "--socket", f"{scratch}/{name}/socket")
        service = services.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
        services.callback(service.terminate)
        service.stderr.readline()
    compare("One image through the service", 61, one, served=True)
    compare("200 through the service", 5, many, served=True)
sys.exit(bool(measuring.missed))
