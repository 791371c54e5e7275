import os
import signal
from contextlib import suppress

import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import number, option, typed_options
from infer_cli.cli.help import Command
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.support.notes import set_up_logging


@click.command(
    cls=Command, examples=["serve", "serve --device cuda --socket /tmp/infer-cli.socket"]
)
@option(
    "--socket PATH",
    "Where to listen. By default in $XDG_RUNTIME_DIR, or else a private temporary folder.",
)
@option(
    "--max-memory N",
    "For the models that are kept warm. By default 2GiB.",
    default="2GiB",
    callback=options.amount,
)
@number(
    "--drain SECONDS",
    "How long clients may go on after SIGTERM. By default 30.",
    type=click.FloatRange(0),
    default=30.0,
)
@options.device
@typed_options
def serve(socket: str | None, max_memory: int, drain: float, device: str, context: Context) -> None:
    """Run a device in its own process, keeping models warm.

    Other commands use it with --device service, or service:PATH.
    """
    from infer_cli.devices.service.wire import socket_path

    path = socket_path(socket)
    import resource

    from infer_cli.server.host import Host
    from infer_cli.server.server import Server, listening

    source = click.get_current_context().get_parameter_source("device")
    # INFER_CLI_DEVICE=service is meant for the clients.
    if source is click.core.ParameterSource.ENVIRONMENT and "service" in device:
        context = context.replace(devices=DeviceInfo("auto", 0, context.devices[0].options))
    set_up_logging()
    host = Host(context, max_memory)
    with suppress(OSError, ValueError):  # Each connection takes two descriptors.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    stop, stopper = os.pipe()

    def on_signal(signum: int, frame: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):  # A second one ends the process at once.
            signal.signal(each, signal.SIG_DFL)
        os.write(stopper, b".")

    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, on_signal)
    server = Server(host, lambda message: console.say("error", message))
    with listening(path) as listener:
        console.say("ready", f"{host.description.name} is listening at {path}")
        server.accept_until(listener, stop)
    server.drain(drain)
