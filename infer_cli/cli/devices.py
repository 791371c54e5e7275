from pathlib import Path

import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import option, typed_options
from infer_cli.cli.help import Group
from infer_cli.devices.context import Context


@click.group(cls=Group, invoke_without_command=True, examples=["devices", "devices check opencl"])
@options.as_json
def devices(as_json: bool) -> None:
    """List the devices, and why any is unavailable."""
    if click.get_current_context().invoked_subcommand:
        return
    from infer_cli.devices import listing

    console.show(listing.survey(), as_json, listing.to_text)


@devices.command(examples=["devices check cuda --junit devices.xml"])
@click.argument("device", metavar="NAME")
@option("--junit FILE.xml", "Write the cases as JUnit.", type=options.FILE)
@option("--only GLOB", "Run only the cases of such names.", multiple=True)
@options.as_json
@options.device_option
@options.threads
@typed_options
def check(
    device: str, context: Context, junit: Path | None, only: tuple[str, ...], as_json: bool
) -> None:
    """Run the conformance suite on one device. A failure gives exit code 3."""
    from infer_cli.conformance import suite
    from infer_cli.jobs.destinations import check_destinations
    from infer_cli.support import files

    check_destinations([junit] if junit else [], [])
    outcomes = []
    for outcome in suite.run(context, only):
        outcomes.append(outcome)
        if not as_json:
            console.out(suite.to_line(outcome))
    summary = suite.summary(device, outcomes)
    if junit:
        with files.replacing(junit) as file:
            file.write(suite.junit(summary).encode())
    console.show(summary, as_json, suite.totals)
    raise click.exceptions.Exit(3 if summary["failed"] else 0)
