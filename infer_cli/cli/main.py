"""The entry point, and the one place where errors and signals become exit codes."""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from infer_cli.cli import console
from infer_cli.errors import Error
from infer_cli.support.version import __version__

_COMMANDS = "bench classify convert devices eval inspect op optimize preprocess run serve".split()


class _Commands(click.Group):
    """Each command is a function in the module of its name, imported when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:  # With them all at hand, click can suggest one.
            self.commands.update({name: _command(name) for name in _COMMANDS})
            return None
        return _command(cmd_name)


def _command(name: str) -> click.Command:
    name = "evaluate" if name == "eval" else name
    command: click.Command = getattr(import_module(f"infer_cli.cli.{name}"), name)
    return command


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="infer-cli")
def cli() -> None:
    """Classify images with a MindIR, ONNX or hub model.

    Start with: infer-cli classify photo.jpg
    """
    console.show_notes()
    try:
        os.getcwd()
    except FileNotFoundError:
        raise Error("the working folder has been deleted", hint="change to another") from None


class Stopped(BaseException):
    """Raised by a signal. Unlike KeyboardInterrupt, click lets it through."""


def _stop(number: int, frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
    raise Stopped(number)


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit code."""
    try:
        with cli.make_context("infer-cli", arguments) as context:
            cli.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return 2
    except Error as error:
        console.say("error", str(error))
        if error.hint:
            console.say("hint", error.hint)
        return 2
    except MemoryError:
        console.say("error", "out of memory")
        console.say("hint", "try a smaller --batch-size, fewer --threads or a smaller model")
        return 2
    except BrokenPipeError:
        pass
    return 0


def main() -> NoReturn:
    # NumPy would start a pool of BLAS threads at import, which nothing here uses.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _stop)
        code = run(sys.argv[1:])
    except Stopped as stopped:
        code = 128 + stopped.args[0]
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    if sys.gettrace() or sys.getprofile():  # Coverage and profilers report at exit.
        sys.exit(code)
    # Everything is written. Waiting for workers, then freeing the model, would only cost time.
    os._exit(code)
