"""`infer-cli op`: single operators."""

from typing import TYPE_CHECKING, Any

import click

from infer_cli.cli import console, options

if TYPE_CHECKING:
    from infer_cli.ops.standalone import OperatorReport

_device_options = options.together(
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
@_device_options
def reduce_min(**arguments: Any) -> None:
    """Print the least element of a tensor, in its own type."""
    from infer_cli.ops.standalone import reduce_min_file

    _show(reduce_min_file(**arguments))


@op.command()
@click.argument("source", type=options.FILE, metavar="IN.csv|IN.npy")
@click.option("-o", "--output", type=options.FILE, help="A .csv or .npy file. By default, stdout.")
@click.option("--inverse", is_flag=True, help="Go from a spectrum to its signal.")
@options.number(
    "--rate",
    "HZ",
    "The sampling rate. Prints the peak frequency, in place of the CSV.",
    type=options.POSITIVE,
)
@click.option("--plot", type=options.FILE, metavar="FILE.png", help="Draw signal and spectrum.")
@_device_options
def fft(**arguments: Any) -> None:
    """Transform a signal whose length is a power of two, or a .npy file's batch of them."""
    from infer_cli.ops.standalone import fft_file

    _show(fft_file(**arguments))


def _show(report: "OperatorReport") -> None:
    console.out(report.text)
    for kernel, seconds in report.timings:
        console.say("profile", f"{kernel} took {1000 * seconds:.3f} ms on {report.device}")
    if report.check:
        passed, evidence = report.check
        console.say("check", f"{'passed' if passed else 'FAILED'} on {report.device}: {evidence}")
        raise click.exceptions.Exit(0 if passed else 3)
