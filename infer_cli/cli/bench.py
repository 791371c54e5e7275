import itertools
import re
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import flag, make_context, number, option, typed_options
from infer_cli.cli.help import Command
from infer_cli.devices.context import Context
from infer_cli.errors import DeviceError
from infer_cli.spec.options import ModelOptions


def _counts(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> Any:
    words = [word for value in values for word in value.split(",")]
    if wrong := [word for word in words if not re.fullmatch(r" *[1-9][0-9]{0,3} *", word)]:
        raise click.BadParameter(f"{wrong[0]!r} is not a number from 1 to 9999")
    return list(dict.fromkeys(map(int, words))) or [None]


class Settings(NamedTuple):
    """The settings to compare. `--device-option` is for the first device alone."""

    device: tuple[str, ...]
    threads: list[int | None]
    batch_size: list[int | None]
    device_option: dict[str, str]
    precision: str | None
    performance_mode: str | None

    def combinations(self) -> Iterator[tuple[str, Context, int | None]]:
        names = self.device or (None,)
        for name, threads, size in itertools.product(names, self.threads, self.batch_size):
            own = self.device_option if name == names[0] else {}
            context = make_context(name, own, threads, self.precision, None, self.performance_mode)
            yield name or "auto", context, size


@click.command(
    cls=Command,
    examples=["bench -m model.onnx", "bench photos/ --device cpu --device openvino --threads 1,4"],
)
@click.argument("paths", nargs=-1, metavar="[PATH...]")
@options.model
@option(
    "--device NAME",
    "Where to run, as for classify. Repeat it to compare devices.",
    multiple=True,
    envvar="INFER_CLI_DEVICE",
)
@options.device_settings
@option(
    "--threads N[,N...]",
    "The thread counts to compare.",
    multiple=True,
    callback=_counts,
    envvar="INFER_CLI_THREADS",
)
@option("--batch-size N[,N...]", "The batch sizes to compare.", multiple=True, callback=_counts)
@number(
    "--seconds S",
    "How long to measure each figure. By default 3.",
    type=options.POSITIVE,
    default=3.0,
)
@flag("--profile", "Also show the time of each kind of operator.")
@options.as_json
@options.recipe
@options.limits
@options.classes
@typed_options
def bench(
    paths: tuple[str, ...],
    model: ModelOptions,
    compared: Settings,
    seconds: float,
    profile: bool,
    as_json: bool,
) -> None:
    """Show where the time goes: loading, latency, rates and stages.

    It uses the first 256 images of PATH..., or else some made-up JPEGs.
    """
    import tempfile

    from infer_cli.bench import samples, table
    from infer_cli.bench.measure import Benchmark
    from infer_cli.cli.progress import StageBars
    from infer_cli.sources.finder import Finder
    from infer_cli.spec.resolve import resolve

    settings, runs, failures = list(compared.combinations()), [], list[DeviceError]()
    with tempfile.TemporaryDirectory() as folder, closing(StageBars()) as bars:
        sources = Finder(paths).start() if paths else samples.synthetic_jpegs(Path(folder))
        start = time.perf_counter()
        spec, load_seconds = resolve(model), time.perf_counter() - start
        images = samples.readable(spec, sources, bars.failure)
        benchmark, tick = Benchmark(spec, images, seconds), bars.begin("measuring", len(settings))
        for device, context, batch_size in settings:
            try:
                runs.append(benchmark.measure(context, batch_size, profile))
            except DeviceError as error:  # The other settings' figures are still of use.
                failures.append(error)
                runs.append({"device": device, "error": str(error)})
            tick()
    if len(failures) < len(runs):
        name = model.model_or_default
        figures = {"model": name, "load_seconds": load_seconds, "images": len(images)}
        console.show(figures | {"made_up": not paths, "runs": runs}, as_json, table.to_text)
    if failures:
        raise DeviceError("; ".join(dict.fromkeys(map(str, failures))), hint=failures[-1].hint)
    raise click.exceptions.Exit(1 if bars.failures else 0)
