"""[accuracy] [unsure] [speed] [scale]: words and examples. The exit code is 1 for a missed target.

It needs categories/clothing, categories/flowers and imagenet/images in INFER_CLI_TEST_DATA.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import measuring
from measuring import alternate, measure, median, ratio, show, target
from workshop import HERE, INFER_CLI, WORK, folder_of, ours, python_of

DATA = Path(os.environ["INFER_CLI_TEST_DATA"]).resolve()
# The best of transformers with scikit-learn: by the names alone, and with 1, 3 and 10 examples.
TO_MATCH = {"clothing": (0.90, 0.90, 0.92, 0.96), "flowers": (0.97, 0.96, 0.96, 0.97)}
ALLOWANCE = 0.02


def classes_of(name):
    return sorted(path.name for path in (DATA / "categories" / name).iterdir() if path.is_dir())


def subset(name, start, stop):
    """A folder of links to the files from `start` to `stop` of each class, in name order."""
    if not (folder := WORK / f"{name}-{start}-{stop}").exists():
        for label in classes_of(name):
            (folder / label).mkdir(parents=True)
            for path in sorted((DATA / "categories" / name / label).iterdir())[start:stop]:
                (folder / label / path.name).symlink_to(path)
    return folder


def records(*arguments):
    output = measure(ours(*arguments, "--format", "jsonl")).output
    return [json.loads(line) for line in output.splitlines()]


def share(flags):
    return sum(flags := list(flags)) / len(flags)


def top1(answers):
    return share(Path(answer["path"]).parent.name == answer["label"] for answer in answers)


def accuracy():
    for name, (by_names, *by_examples) in TO_MATCH.items():
        print(name, flush=True)
        answers = records(subset(name, 0, 30), "--classes", ",".join(classes_of(name)))
        target("names alone", top1(answers), at_least=round(by_names - ALLOWANCE, 2))
        for backbone in ("siglip", "dinov2-small", "resnet18"):
            for count, best in zip((1, 3, 10), by_examples):
                model, what = WORK / "taught.onnx", f"{backbone}, {count} of a class"
                measure([INFER_CLI, "teach", subset(name, 0, count), "-m", backbone, "-o", model])
                answers = records(subset(name, 10, 30), "-m", model)
                what += f" (mean score {share(answer['score'] for answer in answers):.3f})"
                if backbone == "siglip":
                    target(what, top1(answers), at_least=round(best - ALLOWANCE, 2))
                else:
                    print(f"  {what}: {top1(answers):.3f}", flush=True)


def unsure():
    """Some of ImageNet's pictures do show clothes or flowers, so not all should be unsure."""
    print("The share of pictures that are unsure")
    for name, other in (("clothing", "flowers"), ("flowers", "clothing")):
        words = ["--classes", ",".join(classes_of(name))]
        folders = {"its own": subset(name, 0, 30), other: subset(other, 0, 20)}
        for what, folder in (folders | {"ImageNet": folder_of("imagenet", 250, half=0)}).items():
            found = share(answer["unsure"] for answer in records(folder, *words))
            print(f"  the classes of {name}, on {what}: {found:.3f}", flush=True)


def speed():
    print("200 ImageNet JPEGs, and the 10 classes of clothing", flush=True)
    words, images = ",".join(classes_of("clothing")), folder_of("imagenet", 200)
    commands = {"infer-cli": ours(images, "--classes", words)}
    for name in ("pipeline", "tuned"):
        commands[name] = [python_of("siglip"), HERE / f"peers/zero_shot_{name}.py", words, images]
    measure(commands["infer-cli"])  # To fill the cache.
    show(runs := alternate(commands, 3))
    target("speed over the pipeline", ratio(runs["pipeline"], runs["infer-cli"]), at_least=2)
    target("speed over the tuned script", ratio(runs["tuned"], runs["infer-cli"]), at_least=1)
    target("peak memory in MB", median(runs["infer-cli"], "megabytes"), at_most=1000)


def scale():
    """The backbone is tiny, so that what is timed is all the rest."""
    print("teach with 100,000 examples in 100 classes, and 768 features", flush=True)
    measure([sys.executable, HERE / "many_examples.py", folder := WORK / "many-examples"])
    command = [INFER_CLI, "teach", folder / "examples", "-m", folder / "backbone.onnx"]
    with tempfile.TemporaryDirectory() as cache:
        runs = {
            name: [measure([*command, "-o", WORK / "taught.onnx"], INFER_CLI_CACHE=cache)]
            for name in ("first", "again")
        }
    show(runs)
    target("seconds to teach again", median(runs["again"]), at_most=30)


for benchmark in (accuracy, unsure, speed, scale):
    if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
        benchmark()
sys.exit(bool(measuring.missed))
