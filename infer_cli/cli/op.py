from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from infer_cli.cli import console, options

if TYPE_CHECKING:
    from infer_cli.ops.alone import Ran

_common = options.together(
    click.option(
        "--device",
        envvar="INFER_CLI_DEVICE",
        metavar="NAME",
        help="cpu (the default), opencl[:N], or a comma list in order of preference.",
    ),
    click.option("--check", is_flag=True, help="Compare with the reference, and exit 3 on a miss."),
    click.option("--profile", is_flag=True, help="Show each kernel's time."),
)


@click.group()
def op() -> None:
    """Run one operator on a device: a first test for a new board."""


@op.command("reduce-min")
@click.argument("source", type=options.FILE, metavar="IN.npy")
@_common
def reduce_min(source: Path, device: str | None, check: bool, profile: bool) -> None:
    """Print the least element of a tensor, in its own type."""
    from infer_cli import ops
    from infer_cli.devices.context import Context
    from infer_cli.ops import alone, files

    x = files.read_npy(source)
    ran = alone.run(Context(device), ops.reduce_min, x, (), profile)
    console.out(f"{ran.result[()]!s}\n")
    _finish(ran, alone.check_min(x, ran.result) if check else None)


@op.command()
@click.argument("source", type=options.FILE, metavar="IN.csv|IN.npy")
@click.option("-o", "--output", type=options.FILE, help="A .csv or .npy file. By default, stdout.")
@click.option("--inverse", is_flag=True, help="Go from a spectrum to its signal.")
@click.option(
    "--rate",
    type=click.FloatRange(0, min_open=True),
    callback=options.finite,
    metavar="HZ",
    help="The sampling rate. Prints the peak frequency, in place of the CSV.",
)
@click.option("--plot", type=options.FILE, metavar="FILE.png", help="Draw signal and spectrum.")
@_common
def fft(
    source: Path,
    output: Path | None,
    inverse: bool,
    rate: float | None,
    plot: Path | None,
    device: str | None,
    check: bool,
    profile: bool,
) -> None:
    """Transform a signal whose length is a power of two, or a .npy file's batch of them."""
    from infer_cli import ops
    from infer_cli.devices.context import Context
    from infer_cli.errors import Error
    from infer_cli.ops import alone, files, spectrum
    from infer_cli.support.files import refuse_to_overwrite, replacing

    x = files.read_signals(source)
    to_stdout = not (output or rate or plot or check or profile)
    if output or to_stdout:
        files.check_destination(output, x)
    if plot and plot.suffix.lower() != ".png":
        raise Error(f"the plot is a PNG, and {plot} does not end in .png")
    for path in filter(None, (output, plot)):
        refuse_to_overwrite(path, [source])
    ran = alone.run(Context(device), partial(ops.fft, inverse=inverse), x, x.shape, profile)
    files.require_finite(ran.result, "the result")
    if output:
        files.write_signals(output, ran.result)
    signals, spectra = (
        part.reshape(-1, x.shape[-1]) for part in (x, ran.result)[:: -1 if inverse else 1]
    )
    if plot:
        with replacing(plot) as file:
            spectrum.plot(file, signals[0], spectra[0], rate)
    if rate:
        bins = map(spectrum.peak, signals, spectra)
        console.out("".join(f"peak at bin {n} ({n * rate / x.shape[-1]:.1f} Hz)\n" for n in bins))
    if to_stdout:
        console.out(files.to_csv(ran.result))
    _finish(ran, alone.check_fft(x, ran.result, inverse) if check else None)


def _finish(ran: "Ran", verdict: tuple[bool, str] | None) -> None:
    for timing in ran.timings:
        console.say(
            "profile", f"{timing.operator} took {1000 * timing.seconds:.3f} ms on {ran.device}"
        )
    if verdict:
        console.say(
            "check", f"{'passed' if verdict[0] else 'FAILED'} on {ran.device}: {verdict[1]}"
        )
        raise click.exceptions.Exit(0 if verdict[0] else 3)
