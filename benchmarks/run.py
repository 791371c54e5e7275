"""Run the benchmarks that are named, or all. The exit code is 1 if a target is missed."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import textwrap

import measuring
from measuring import alternate, measure, median, ratio, show, target
from workshop import HERE, INFER_CLI, PACKAGES, WORK, folder_of, ours, peer, resnet50, script

IN_FP32 = ("--device", "cpu")
SCRIPTS = ("tuned", "best")


def classes(run):
    return [line.split("\t")[1] for line in run.output.splitlines()]


def changes(exact, other):
    return sum(a != b for a, b in zip(exact, other, strict=True))


def model_only(model, seconds):
    return float(measure([sys.executable, HERE / "model_only.py", model, seconds]).output)


def contest(folder, peers, rounds, **more):
    """Time infer-cli in fp32 beside peers, after a run on one image has warmed all caches."""
    first = min(folder.iterdir())
    for command in (ours(first), *(peer(name, first) for name in peers)):
        measure(command)
    commands = {"infer-cli": ours(folder, *IN_FP32), **{n: peer(n, folder) for n in peers}, **more}
    show(runs := alternate(commands, rounds))
    return runs


def lead(runs, of="infer-cli"):
    return min(ratio(runs[name], runs[of]) for name in PACKAGES if name in runs)


def agreement(runs, name, other):
    pairs = list(zip(classes(runs[name][0]), classes(runs[other][0]), strict=True))
    return sum(a == b for a, b in pairs) / len(pairs)


def against_scripts(folder, rounds, goals, model=None):
    """Time infer-cli beside the OpenVINO scripts. `goals` has a target for each set of options."""
    named = ["-m", model] if model else []
    commands = {f"infer-cli {flag}".strip(): ours(folder, *named, *flag.split()) for flag in goals}
    commands |= {name: script(name, folder, model) for name in SCRIPTS}
    for name in commands.keys() - {"tuned"}:  # The others have caches.
        print(f"  {name}, first run: {measure(commands[name]).seconds:.1f} s")
    show(runs := alternate(commands, rounds))
    for name, goal in zip(commands, goals.values()):
        print(f"  {name}, speed over the best script: {ratio(runs['best'], runs[name]):.3f}")
        target(f"{name}, speed over the tuned script", ratio(runs["tuned"], runs[name]), goal)


def imagenet():
    """200 ImageNet JPEGs"""
    against_scripts(folder_of("imagenet", 200), 5, {"": 1.15, "--fast": 1.5})


def camera():
    """40 camera JPEGs"""
    against_scripts(folder_of("camera", 40), 5, {"": 1.3})


def agreement_with_fp32():
    """The top class of 500 ImageNet JPEGs, for each model that has a name"""
    folder = folder_of("imagenet", 500)
    for model in ("resnet18", "resnet50", "vit-base"):
        exact = classes(measure(ours(folder, "-m", model, *IN_FP32)))
        for options in ([], ["--fast"]):
            quick = classes(measure(ours(folder, "-m", model, *options)))
            target(" ".join([model, *options, "changes"]), changes(exact, quick), at_most=1)
        for name in SCRIPTS if model == "resnet50" else ():
            print(
                f"  {name} script changes: {changes(exact, classes(measure(script(name, folder))))}"
            )


def fp32():
    """200 ImageNet JPEGs, with every contender in fp32"""
    folder, mindir = folder_of("imagenet", 200), ["-m", resnet50("mindir"), *IN_FP32]
    measure(ours(min(folder.iterdir()), *mindir))
    runs = contest(folder, PACKAGES, 3, from_mindir=ours(folder, *mindir))
    target("same class as timm", agreement(runs, "infer-cli", "timm"), at_least=0.995)
    target("same class as MindSpore", agreement(runs, "from_mindir", "mindspore"), at_least=0.99)
    target("speed over the fastest peer", lead(runs), at_least=1.05)
    target("speed over MindSpore", ratio(runs["mindspore"], runs["from_mindir"]), at_least=2)


def int8():
    """250 ImageNet JPEGs, with models that were optimized on 250 others"""
    halves = [folder_of("imagenet", 250, half) for half in (0, 1)]
    same = {"guarded": 0, "plain": 0}
    for seen, unseen in (halves[::-1], halves):  # Each half in turn, so that all 500 are checked.
        exact = classes(measure(ours(unseen, *IN_FP32)))
        for name in same:
            options = ["-o", WORK / f"{name}.onnx", *["--no-guard"] * (name == "plain")]
            made = measure([INFER_CLI, "optimize", "resnet50", seen, *options])
            print(f"  {name}, made in {made.seconds:.0f} s and {made.megabytes:.0f} MB")
            print(textwrap.indent(made.output, "    "), end="")
            fast = classes(measure(ours(unseen, "-m", WORK / f"{name}.onnx")))
            same[name] += sum(a == b for a, b in zip(exact, fast, strict=True))
    target("guarded, same class as fp32", same["guarded"] / 500, at_least=0.998)
    target("plain, same class as fp32", same["plain"] / 500, at_least=0.975)
    against_scripts(unseen, 5, {"": 1}, WORK / "plain.onnx")
    guarded = ours(unseen, "-m", WORK / "guarded.onnx")
    show(runs := alternate({"guarded": guarded, "fp32": ours(unseen, *IN_FP32)}, 3))
    target("guarded, speed over fp32", ratio(runs["fp32"], runs["guarded"]), at_least=1.5)


def startup():
    """One image with a warm cache, and --help"""
    runs = contest(folder_of("imagenet", 1), ["onnxruntime"], 15)
    target("speed over onnxruntime", lead(runs), at_least=1)
    commands = {
        "--help": [INFER_CLI, "--help"],
        "import click": [sys.executable, "-c", "import click"],
    }
    show(runs := alternate(commands, 21))
    target("--help over importing click", ratio(*runs.values()), at_most=3)


def service():
    """One image and 200 through a warm service"""
    options = ["--device", f"service:{WORK / 'service/socket'}"]
    command = [INFER_CLI, "serve", "--socket", WORK / "service/socket"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            process.stderr.readline()
            one, many = folder_of("imagenet", 1), folder_of("imagenet", 200)
            for folder in (one, many):
                measure(ours(folder, *options))
            runs = contest(one, ["onnxruntime"], 31, served=ours(one, *options))
            target("one image, speed over onnxruntime", lead(runs, "served"), at_least=4)
            runs = contest(many, [], 7, served=ours(many, *options))
        finally:
            process.terminate()
    same = runs["served"][0].output == runs["infer-cli"][0].output
    target("the same records", same, at_least=1)
    target("200 images, speed over in-process", ratio(*runs.values()), at_least=0.95)


def memory():
    """Peak memory with 200 and 2,000 JPEGs"""
    measure(ours(folder_of("imagenet", 200)))
    few, many = (measure(ours(folder_of("imagenet", n))).megabytes for n in (200, 2000))
    target("MB with 200, in the main process", few, at_most=600)
    target("ten times the files, over that", many / few, at_most=1.1)


def sustained():
    """Five minutes from file to label, in five runs between measurements of the model alone"""
    rates, shares = [model_only("resnet50", 10)], []
    count = 100 * math.ceil(rates[0] * 0.6)
    for _ in range(5):
        rate = count / measure(ours(folder_of("imagenet", count), *IN_FP32)).seconds
        rates.append(model_only("resnet50", 10))
        shares.append(rate / statistics.mean(rates[-2:]))
        print(f"  {rate:.2f} images/s, model alone {statistics.mean(rates[-2:]):.2f}")
    target("share of the model-only rate", statistics.median(shares), at_least=0.92)


def mindir():
    """Loading the ResNet-50 MindIR, and its speed once converted"""
    path = resnet50("mindir")
    script = "import sys, infer_cli as ic; ic.Model.build(ic.load(sys.argv[1]))"
    runs = {"first load": [], "cached load": []}
    for _ in range(7):
        with tempfile.TemporaryDirectory(dir=WORK) as cache:
            for each in runs.values():
                each.append(measure([sys.executable, "-c", script, path], INFER_CLI_CACHE=cache))
    show(runs)
    target("first load over cached", ratio(*runs.values()), at_most=4)
    peak = median(runs["first load"], "megabytes") * 1e6
    target("peak memory over the file's size", peak / path.stat().st_size, at_most=6)
    pairs = [(model_only(path, 2), model_only(resnet50("onnx"), 2)) for _ in range(9)]
    target("rate over PyTorch's export", statistics.median(a / b for a, b in pairs), at_least=0.97)


def thumbnails():
    """10,000 and 100,000 thumbnails with a tiny model, written to a file that can be resumed"""
    measure([sys.executable, HERE / "thumbnails.py", WORK, 10_000, 100_000])
    options = ["-m", WORK / "tiny.onnx", "-o", WORK / "thumbnails.jsonl", "--overwrite"]
    commands = {f"{n:,}": ours(WORK / f"thumbnails-{n}", *options) for n in (10_000, 100_000)}
    measure(commands["10,000"])
    show(runs := alternate(commands, 3))
    target("images a second", 100_000 / median(runs["100,000"]), at_least=2000)
    few, many = (median(each, "megabytes") for each in runs.values())
    target("memory at ten times the files", many / few, at_most=1.1)


EVERY = (imagenet, camera, agreement_with_fp32, fp32, int8)
EVERY += (startup, service, memory, sustained, mindir, thumbnails)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in EVERY}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        raise SystemExit(f"unknown: {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed packages come with bytecode.
    os.environ["INFER_CLI_CACHE"] = str(WORK / "cache")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
        BENCHMARKS[name]()
    sys.exit(bool(measuring.missed))
