import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import flag, number, option, typed_options
from infer_cli.cli.help import Command
from infer_cli.devices.context import Context
from infer_cli.evaluation.options import EvalOptions
from infer_cli.jobs.options import JobOptions
from infer_cli.runners.runner import RunOptions
from infer_cli.sources.selection import Selection
from infer_cli.spec.options import ModelOptions

_GATES = ("min_top1", "min_top5", "min_recall", "baseline")
_NOT_WITH_FIND_RECIPE = (*_GATES, "output", "junit", "summary", "report")
_SHARE = click.FloatRange(0, 1)


@click.command(
    "eval",
    cls=Command,
    examples=[
        "eval validation/ -m model.onnx --min-top1 0.9 --min-recall 0.7",
        "eval test.parquet -m new.onnx --baseline results.jsonl --max-drop 0.01",
        "eval photos/ --truth truth.csv --report report.html",
    ],
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@options.model
@option(
    "--truth",
    "Each image's class. By default its folder's name, or the data set's own.",
    type=options.FILE,
)
@number("--min-top1 X", "Exit 3 if top-1 accuracy is lower.", type=_SHARE)
@number("--min-top5 X", "Exit 3 if top-5 accuracy is lower.", type=_SHARE)
@number("--min-recall X", "Exit 3 if any class's recall is lower.", type=_SHARE)
@option("--baseline", "Earlier records to compare the classes with.", type=options.FILE)
@option(
    "--max-changed N",
    "Exit 3 if more images differ from the baseline. By default 0, unless there is --max-drop.",
    type=click.IntRange(min=0),
)
@number(
    "--max-drop X",
    "Exit 3 if top-1 is more than X under the baseline's; 0.01 is one point.",
    type=_SHARE,
)
@flag("--find-recipe", "Search for the recipe with the best accuracy.")
@option("--save-recipe", "Write the best recipe of --find-recipe as TOML.", type=options.FILE)
@options.as_json
@option("--junit", "Write the gates as JUnit XML.", type=options.FILE)
@option("--summary", "Write the summary as Markdown.", type=options.FILE)
@options.records(options.FILE)
@options.selection
@options.recipe
@options.limits
@options.classes
@options.device
@options.priority
@options.batch_size
@typed_options
def evaluate(
    paths: tuple[str, ...],
    selection: Selection,
    model: ModelOptions,
    run: RunOptions,
    context: Context,
    job: JobOptions,
    checks: EvalOptions,
    find_recipe: bool,
    as_json: bool,
) -> None:
    """Score a model against known classes or a baseline run, and gate CI."""
    if checks.max_changed is not None and not checks.baseline:
        raise click.UsageError("--max-changed needs --baseline.")
    if checks.max_drop is not None and not checks.baseline:
        raise click.UsageError("--max-drop needs --baseline.")
    if job.format and not job.output:
        raise click.UsageError("--format describes the records of -o.")
    if checks.save_recipe and not find_recipe:
        raise click.UsageError("--save-recipe needs --find-recipe.")
    values = vars(checks) | job._asdict()
    clash = [name for name in _NOT_WITH_FIND_RECIPE if values[name] is not None]
    if find_recipe and clash:
        raise click.UsageError(f"--find-recipe cannot go with --{clash[0].replace('_', '-')}.")

    from infer_cli.cli.progress import run_with_progress
    from infer_cli.evaluation import summaries
    from infer_cli.evaluation.evaluate import Evaluation
    from infer_cli.jobs.classifier import Classifier

    with Classifier.from_options(model, run, context, runners_up=True) as classifier:
        evaluation = Evaluation(paths, selection, classifier, checks, job, run_with_progress)
        summary = evaluation.rank_recipes() if find_recipe else evaluation.run()
    console.show(summary, as_json, summaries.ranking if find_recipe else summaries.text)
    passed = find_recipe or summary["passed"]
    raise click.exceptions.Exit(int(evaluation.any_failed) if passed else 3)
