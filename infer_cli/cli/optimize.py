import warnings
from pathlib import Path
from typing import Any

import click

from infer_cli.cli import console, options


@click.command()
@click.argument("model")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    required=True,
    metavar="OUT.onnx",
    help="The file to write.",
)
@click.option(
    "--agreement",
    type=click.FloatRange(0, 1, min_open=True),
    callback=options.finite,
    metavar="SHARE",
    help="The share of images that must keep their class. By default 0.998, "
    "and with --no-guard none.",
)
@click.option("--no-guard", is_flag=True, help="Write plain int8, which never runs an image again.")
@click.option(
    "--max-images",
    type=click.IntRange(min=3),
    default=2500,
    metavar="N",
    help="Use a sample of at most this many. By default 2500.",
)
@options.as_json
@options.globs
@options.key_file
@options.recipe
@options.limits
@options.classes
@options.threads
def optimize(paths: tuple[str, ...], output: Path, no_guard: bool, **given: Any) -> None:
    """Write a faster model, calibrated and checked on these images.

    It computes in int8, and again in float for the images whose best two classes are close. If it
    misses the agreement or is no faster, nothing is written and the exit code is 3.
    """
    from infer_cli.cli.stages import Stages
    from infer_cli.jobs.destinations import check_ending
    from infer_cli.jobs.writers import to_json
    from infer_cli.optimizing import verdict
    from infer_cli.optimizing.images import Images
    from infer_cli.optimizing.optimizer import DEFAULT_GOAL, Optimizer
    from infer_cli.runners.local import Local
    from infer_cli.sources.finder import Finder
    from infer_cli.spec.spec import Spec
    from infer_cli.support import files
    from infer_cli.support.cpus import usable_cpus

    check_ending(output, ".onnx")
    sources = Finder(paths, (), options.selection_from(given)).start()
    spec = Spec(options.graph_from(given), options.choices_from(given))
    options.check_outputs(given | {"output": output}, Local(spec).facts, paths)
    threads = given["threads"] or usable_cpus()
    goal = given["agreement"] or (None if no_guard else DEFAULT_GOAL)
    optimizer = Optimizer(spec, threads)
    with Stages() as stages, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        images = Images(spec, sources, given["max_images"], threads, stages.begin, stages.failure)
        model, summary = optimizer.run(images, goal, not no_guard, stages.begin)
    summary["output"] = None if summary["missed"] else str(output)
    if summary["output"]:
        with files.replacing(output) as file:
            file.write(model)
        if spec.graph.secret:
            console.say("warning", f"{output} holds the decrypted model, which anyone can now read")
    console.out(to_json(summary, indent=2) + "\n" if given["as_json"] else verdict.to_text(summary))
    for complaint, hint in verdict.complaints(summary):
        console.say("error", complaint)
        console.say("hint", hint)
    raise click.exceptions.Exit(3 if summary["missed"] else 1 if summary["failed"] else 0)
