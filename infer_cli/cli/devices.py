from pathlib import Path
from typing import Any

import click

from infer_cli.cli import console, options


@click.group(invoke_without_command=True)
@options.as_json
def devices(as_json: bool) -> None:
    """List the devices, and why any is unavailable."""
    if click.get_current_context().invoked_subcommand:
        return
    from infer_cli.devices import listing
    from infer_cli.jobs.writers import to_json

    found = listing.survey()
    console.out(to_json(found, indent=2) + "\n" if as_json else listing.to_text(found))


@devices.command()
@click.argument("device", metavar="NAME")
@click.option("--junit", type=options.FILE, metavar="FILE.xml", help="Write the cases as JUnit.")
@click.option("--only", multiple=True, metavar="GLOB", help="Run only the cases of such names.")
@options.as_json
@options.device_option
@options.threads
def check(junit: Path | None, only: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Run the conformance suite on one device. A failure gives exit code 3."""
    from infer_cli.conformance import reports, suite
    from infer_cli.jobs.destinations import check_destinations
    from infer_cli.jobs.writers import to_json
    from infer_cli.support import files

    check_destinations([junit] if junit else [], [])
    outcomes = []
    for outcome in suite.run(options.context_from(given), only):
        outcomes.append(outcome)
        if not as_json:
            console.out(reports.line(outcome))
    summary = reports.summary(given["device"], outcomes)
    if junit:
        with files.replacing(junit) as file:
            file.write(reports.junit(summary).encode())
    console.out(to_json(summary, indent=2) + "\n" if as_json else reports.totals(summary))
    raise click.exceptions.Exit(3 if summary["failed"] else 0)
