"""The entry point, and the one place where errors and signals become exit codes."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import click

from infer_cli.cli import console
from infer_cli.errors import Error
from infer_cli.support.importing import import_object
from infer_cli.support.version import __version__

# The first line of each command's help. `--help` lists these without importing the commands.
_COMMANDS = {
    "bench": "Show where the time goes: loading, latency, rates and stages.",
    "classify": "Classify image files and folders.",
    "convert": "Write plain ONNX, with the recipe and labels in its metadata.",
    "devices": "List the devices, and why any is unavailable.",
    "embed": "Write each image's feature vector.",
    "eval": "Score a model against known classes or a baseline run, and gate CI.",
    "inspect": "Show a model's inputs, outputs, operators, labels and recipe.",
    "op": "Run one operator on a device: a first test for a new board.",
    "optimize": "Write a faster model, calibrated and checked on these images.",
    "preprocess": "Write the tensor that classify would feed.",
    "run": "Run any graph on raw tensors.",
    "serve": "Run a device in its own process, keeping models warm.",
    "teach": "Make a classifier from examples of your own classes.",
}

_GLOB_OPTIONS = ("--include", "--exclude")


@contextmanager
def _closed_pipe_is_success() -> Iterator[None]:
    """Click would exit with 1 when the reader of our output has gone."""
    try:
        yield
    except BrokenPipeError:
        raise click.exceptions.Exit(0) from None


class _LazyGroup(click.Group):
    """It holds a placeholder for each command, and imports a command only to run it."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, placeholder, rest = super().resolve_command(ctx, args)
        command = placeholder and load_command(str(name))
        if command and ctx.resilient_parsing:  # The shell is asking for completions.
            import_object("infer_cli.cli.completion:offer_file_names")(command)
        return name, command, rest

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and not _COMMANDS.keys() & args:
            _suggest_classify(args)
        with _closed_pipe_is_success():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _closed_pipe_is_success():
            return super().invoke(ctx)


def _suggest_classify(arguments: list[str]) -> None:
    """Raise if a line without a command begins with an input, or with options and has one."""
    has_options = (
        arguments
        and arguments[0].startswith("-")
        and not {"-h", "--help", "--version"} & {*arguments}
    )
    words = arguments if has_options else arguments[:1]
    if any(os.path.lexists(word) or {*word} & {*"./\\"} for word in words):
        import shlex

        from infer_cli.sources.urls import public_name

        line = shlex.join(map(public_name, arguments))
        raise Error("a command has to come first", hint=f"try infer-cli classify {line}")


def load_command(name: str) -> Any:
    """Import a command, which is a function in the module of the same name."""
    name = "evaluate" if name == "eval" else name
    return import_object(f"infer_cli.cli.{name}:{name}")


@click.group(
    cls=_LazyGroup,
    commands=[click.Command(name, help=summary) for name, summary in _COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="infer-cli")
def cli() -> None:
    """Classify images with an ONNX, MindSpore, TFLite or hub model.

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


def run(arguments: list[str] | None = None) -> int:
    """Run one command line, and return its exit code.

    By default it is the process's own, in which click expands wildcards on Windows.
    """
    try:
        return cli.main(arguments, "infer-cli", standalone_mode=False) or 0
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
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        console.say("error", f"{where}{error.strerror or error}")
        return 2


def _with_globs_attached(arguments: list[str]) -> list[str]:
    """Write `--include *.jpg` as `--include=*.jpg`, which click on Windows leaves unexpanded."""
    attached: list[str] = []
    for argument in arguments:
        if attached and attached[-1] in _GLOB_OPTIONS and "--" not in attached:
            attached[-1] += f"={argument}"
        else:
            attached.append(argument)
    return attached


def _delay_first_collection() -> None:
    """Imports make 50,000 lasting objects, which the garbage collector would scan many times."""
    usual = gc.get_threshold()
    gc.callbacks.append(lambda phase, info: gc.set_threshold(*usual))
    gc.set_threshold(50_000)


def main() -> NoReturn:
    _delay_first_collection()
    # NumPy would start a pool of BLAS threads at import, which nothing here uses.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _stop)
        sys.argv[1:] = _with_globs_attached(sys.argv[1:])
        code = run()
    except Stopped as stopped:
        code = 128 + stopped.args[0]
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    if sys.gettrace() or sys.getprofile():  # Coverage and profilers report at exit.
        sys.exit(code)
    # Everything is written. Waiting for workers, then freeing the model, would only cost time.
    os._exit(code)
