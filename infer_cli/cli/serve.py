"""`infer-cli serve`"""

import os
import signal
from contextlib import suppress

import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import grouped, make_context
from infer_cli.devices.context import Context
from infer_cli.support.notes import set_up_logging


def _hosted_device(device: str | None) -> str | None:
    """Ignore INFER_CLI_DEVICE=service, which is meant for the clients."""
    source = click.get_current_context().get_parameter_source("device")
    from_environment = source is click.core.ParameterSource.ENVIRONMENT
    return None if from_environment and "service" in str(device) else device


@click.command()
@click.option(
    "--socket",
    "path",
    metavar="PATH",
    help="Where to listen. By default in $XDG_RUNTIME_DIR, or else a private temporary folder.",
)
@click.option(
    "--max-memory",
    default="2GiB",
    callback=options.amount,
    metavar="N",
    help="For the models that are kept warm. By default 2GiB.",
)
@click.option(
    "--drain",
    type=click.FloatRange(0),
    default=30.0,
    callback=options.finite,
    metavar="SECONDS",
    help="How long clients may go on after SIGTERM. By default 30.",
)
@options.device
@grouped(device=_hosted_device, context=make_context)
def serve(path: str | None, max_memory: int, drain: float, context: Context) -> None:
    """Run a device in its own process, keeping models warm.

    Other commands use it with --device service, or service:PATH.
    """
    from infer_cli.devices.service.address import socket_path

    path = socket_path(path)
    import resource

    from infer_cli.server.host import Host
    from infer_cli.server.server import Server, listening

    set_up_logging()
    host = Host(context, max_memory)
    with suppress(OSError, ValueError):  # Each connection takes two descriptors.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    stop, stopper = os.pipe()

    def on_signal(number: int, frame: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):  # A second one ends the process at once.
            signal.signal(each, signal.SIG_DFL)
        os.write(stopper, b".")

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    server = Server(host, lambda message: console.say("error", message))
    with listening(path) as listener:
        console.say("ready", f"{host.description.name} is listening at {path}")
        server.accept_until(listener, stop)
    server.drain(drain)
