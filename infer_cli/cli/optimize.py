import warnings
from contextlib import closing
from pathlib import Path

import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import flag, number, option, typed_options
from infer_cli.cli.help import Command
from infer_cli.sources.selection import Selection
from infer_cli.spec.options import ModelOptions


@click.command(
    cls=Command,
    examples=[
        "optimize model.onnx photos/ -o fast.onnx",
        "optimize resnet50 photos/ --no-guard -o int8.onnx",
    ],
)
@click.argument("model")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@options.output_file("OUT.onnx")
@number(
    "--agreement SHARE",
    "The share of images that must keep their class. By default 0.998, and with --no-guard none.",
    type=click.FloatRange(0, 1, min_open=True),
)
@flag("--no-guard", "Write plain int8, which never runs an image again.")
@option(
    "--max-images N",
    "Use a sample of at most this many. By default 2500.",
    type=click.IntRange(min=3),
    default=2500,
)
@options.as_json
@options.selection
@options.loading
@options.recipe
@options.limits
@options.classes
@options.threads
@typed_options
def optimize(
    model: ModelOptions,
    paths: tuple[str, ...],
    selection: Selection,
    output: Path,
    agreement: float | None,
    no_guard: bool,
    max_images: int,
    threads: int | None,
    as_json: bool,
) -> None:
    """Write a faster model, calibrated and checked on these images.

    It computes in int8, and again in float for the images whose best two classes are close. If it
    misses the agreement or is no faster, nothing is written and the exit code is 3.
    """
    from infer_cli.cli.progress import StageBars
    from infer_cli.jobs.destinations import check_destinations, check_ending
    from infer_cli.optimizing import verdict
    from infer_cli.optimizing.images import Images
    from infer_cli.optimizing.optimizer import DEFAULT_GOAL, Optimizer
    from infer_cli.sources.finder import Finder
    from infer_cli.spec.resolve import resolve
    from infer_cli.support import files
    from infer_cli.support.cpus import usable_cpus
    from infer_cli.support.notes import note

    check_ending(output, ".onnx")
    sources, spec = Finder(paths, selection).start(), resolve(model)
    check_destinations([output], [*paths, *model.files, *spec.files])
    threads, goal = threads or usable_cpus(), agreement or (None if no_guard else DEFAULT_GOAL)
    optimizer = Optimizer(spec, threads)
    no_warnings = warnings.catch_warnings(action="ignore", category=RuntimeWarning)
    with closing(StageBars()) as bars, no_warnings:
        images = Images(spec, sources, max_images, threads, bars.begin, bars.failure)
        optimized, summary = optimizer.run(images, goal, not no_guard, bars.begin)
    if passed_over := selection.passed_over_text():
        note(passed_over)
    summary["output"] = None if summary["missed"] else str(output)
    if summary["output"]:
        with files.replacing(output) as file:
            file.write(optimized)
        console.warn_if_decrypted(spec.graph, output)
    console.show(summary, as_json, verdict.to_text)
    for text in verdict.notes(summary):
        note(text)
    for complaint, hint in verdict.complaints(summary):
        console.say("error", complaint)
        console.say("hint", hint)
    raise click.exceptions.Exit(3 if summary["missed"] else 1 if summary["failed"] else 0)
