from typing import Any

import click

from infer_cli.cli import options

_SHARE: dict[str, Any] = {
    "type": click.FloatRange(0, 1),
    "callback": options.finite,
    "metavar": "X",
}


@click.command("eval")
@click.argument("path", type=click.Path(exists=True))
@options.model
@click.option(
    "--truth", type=options.FILE, help="Each image's class. By default its folder's name."
)
@click.option("--min-top1", **_SHARE, help="Exit 3 if top-1 accuracy is lower.")
@click.option("--min-top5", **_SHARE, help="Exit 3 if top-5 accuracy is lower.")
@click.option("--baseline", type=options.FILE, help="Earlier records to compare the classes with.")
@click.option(
    "--max-changed",
    type=click.IntRange(min=0),
    metavar="N",
    help="Exit 3 if more images differ from the baseline. By default 0.",
)
@click.option("--find-recipe", is_flag=True, help="Rank the built-in recipes by their accuracy.")
@options.as_json
@click.option("--junit", type=options.FILE, help="Write the gates as JUnit XML.")
@click.option("--summary", type=options.FILE, help="Write the summary as Markdown.")
@options.records(options.FILE)
@options.globs
@options.recipe
@options.limits
@options.classes
@options.device
@options.priority
@options.batch_size
def evaluate(path: str, **given: Any) -> None:
    """Score a model against known classes or a baseline run, and gate CI."""
    if given["max_changed"] is not None and not given["baseline"]:
        raise click.UsageError("--max-changed needs --baseline.")
    if given["format"] and not given["output"]:
        raise click.UsageError("--format describes the records of -o.")
    others = ("min_top1", "min_top5", "baseline", "output", "junit", "summary", "report")
    if given["find_recipe"] and (named := [name for name in others if given[name] is not None]):
        raise click.UsageError(f"--find-recipe cannot go with --{named[0].replace('_', '-')}.")

    from infer_cli.cli.evaluating import run_eval

    raise click.exceptions.Exit(run_eval(path, given))
