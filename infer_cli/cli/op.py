"""`infer-cli op`: single operators."""

from typing import TYPE_CHECKING, Any

import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import flag, number, option, together
from infer_cli.cli.help import Group

if TYPE_CHECKING:
    from infer_cli.ops.standalone import OperatorReport

_device_options = together(
    option(
        "--device NAME",
        "cpu (the default), opencl[:N], or a comma list in order of preference.",
        envvar="INFER_CLI_DEVICE",
    ),
    flag("--check", "Compare with the reference, and exit 3 on a miss."),
    flag("--profile", "Show each kernel's time."),
)


@click.group(cls=Group, examples=["op reduce-min tensor.npy --device opencl"])
def op() -> None:
    """Run one operator on a device: a first test for a new board."""


@op.command("reduce-min", examples=["op reduce-min tensor.npy --device opencl"])
@click.argument("source", type=options.FILE, metavar="IN.npy")
@_device_options
def reduce_min(**arguments: Any) -> None:
    """Print the least element of a tensor, in its own type."""
    from infer_cli.ops.standalone import reduce_min_file

    _show(reduce_min_file(**arguments))


@op.command(examples=["op fft signal.csv -o spectrum.csv"])
@click.argument("source", type=options.FILE, metavar="IN.csv|IN.npy")
@option("-o --output", "A .csv or .npy file. By default, stdout.", type=options.FILE)
@flag("--inverse", "Go from a spectrum to its signal.")
@number(
    "--rate HZ",
    "The sampling rate. Prints the peak frequency, in place of the CSV.",
    type=options.POSITIVE,
)
@option("--plot FILE.png", "Draw signal and spectrum.", type=options.FILE)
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
