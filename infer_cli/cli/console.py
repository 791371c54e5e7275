"""Results go to stdout, and everything else to stderr."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infer_cli.support import files, notes
from infer_cli.support.text import printable, to_json

if TYPE_CHECKING:
    from infer_cli.formats.graph import Graph


def say(kind: str, message: str) -> None:
    """Write one line to stderr. Messages quote file names and models, so they are escaped."""
    if sys.stderr:
        with suppress(OSError):
            sys.stderr.write(f"{kind}: {printable(message)}\n")
            sys.stderr.flush()


def out(text: str) -> None:
    """Write to stdout. If the reader has gone, the command still goes on to its exit code."""
    with suppress(BrokenPipeError):
        files.write_whole(files.STDOUT, text.encode(), "to stdout")


def show(value: Mapping[str, Any], as_json: bool, to_text: Callable[[Any], str]) -> None:
    """Print a command's findings, as JSON or for people."""
    out(to_json(value, indent=2) if as_json else to_text(value))


def warn_if_decrypted(graph: "Graph", output: Path) -> None:
    if graph.secret:
        say("warning", f"{output} holds the decrypted model, which anyone can now read")


def show_notes() -> None:
    """Print the library's notes on stderr, each only once, and hide decoders' warnings."""
    import warnings

    notes.before_logging.append(_route_notes)
    # Decoders remark on damage that we either report ourselves or can safely ignore.
    warnings.filterwarnings("ignore", module=r"PIL\.|pi_heif|tifffile|huggingface_hub")


def _route_notes() -> None:
    import logging

    printed: set[str] = set()

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := record.getMessage()) not in printed:
                printed.add(message)
                say("note", message)

    logging.getLogger("infer_cli").handlers = [Notes()]
    logging.getLogger().addHandler(logging.NullHandler())  # Decoders log their remarks too.
