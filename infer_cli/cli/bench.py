import itertools
import re
import time
from pathlib import Path
from typing import Any

import click

from infer_cli.cli import console, options
from infer_cli.errors import DeviceError


def _counts(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    words = [word for value in values for word in value.split(",")]
    if wrong := [word for word in words if not re.fullmatch(r" *[1-9][0-9]{0,3} *", word)]:
        raise click.BadParameter(f"{wrong[0]!r} is not a number from 1 to 9999")
    return list(dict.fromkeys(map(int, words))) or [None]


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH...]")
@options.model
@click.option(
    "--device",
    multiple=True,
    envvar="INFER_CLI_DEVICE",
    metavar="NAME",
    help="Where to run, as for classify. Repeat it to compare devices.",
)
@options.device_settings
@click.option(
    "--threads",
    multiple=True,
    callback=_counts,
    envvar="INFER_CLI_THREADS",
    metavar="N[,N...]",
    help="The thread counts to compare.",
)
@click.option(
    "--batch-size",
    multiple=True,
    callback=_counts,
    metavar="N[,N...]",
    help="The batch sizes to compare.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, min_open=True),
    default=3.0,
    callback=options.finite,
    metavar="S",
    help="How long to measure each figure. By default 3.",
)
@click.option("--profile", is_flag=True, help="Also show the time of each kind of operator.")
@options.as_json
@options.recipe
@options.limits
@options.classes
def bench(paths: tuple[str, ...], **given: Any) -> None:
    """Show where the time goes: loading, latency, rates and stages.

    It uses the first 256 images of PATH..., or else some made-up JPEGs.
    """
    import tempfile

    from infer_cli.bench import samples, table
    from infer_cli.bench.measuring import Measuring
    from infer_cli.cli.stages import Stages
    from infer_cli.jobs.writers import to_json
    from infer_cli.sources.finder import Finder
    from infer_cli.spec.spec import Spec

    settings = list(
        itertools.product(given["device"] or [None], given["threads"], given["batch_size"])
    )
    own = {settings[0][0]: given["device_option"]}
    contexts = [
        options.context_from(given | {"device": d, "threads": t, "device_option": own.get(d)})
        for d, t, _ in settings
    ]
    runs, failures = [], list[DeviceError]()
    with tempfile.TemporaryDirectory() as folder, Stages() as stages:
        sources = Finder(paths).start() if paths else samples.made_up(Path(folder))
        start = time.perf_counter()
        spec = Spec(options.graph_from(given), options.choices_from(given))
        _ = spec.files_beside
        found = {"model": given["model"], "load_seconds": time.perf_counter() - start}
        images = samples.readable(spec, sources, stages.failure)
        measuring = Measuring(spec, images, given["seconds"])
        tick = stages.begin("measuring", len(settings))
        for context, (device, _, batch_size) in zip(contexts, settings):
            try:
                runs.append(measuring.measure(context, batch_size, given["profile"]))
            except DeviceError as error:  # The other settings' figures are still of use.
                failures.append(error)
                runs.append({"device": device or "auto", "error": str(error)})
            tick()
    if len(failures) < len(runs):
        found |= {"images": len(images), "made_up": not paths, "runs": runs}
        console.out(to_json(found, indent=2) + "\n" if given["as_json"] else table.to_text(found))
    if failures:
        raise DeviceError("; ".join(dict.fromkeys(map(str, failures))), hint=failures[-1].hint)
    raise click.exceptions.Exit(1 if stages.failures else 0)
