"""Results go to stdout, and everything else to stderr."""

import sys
from contextlib import suppress

STDOUT = 1


def say(kind: str, message: str) -> None:
    """Write one line to stderr. Messages quote file names and models, so they are escaped."""
    from infer_cli.support.text import printable

    if sys.stderr:
        with suppress(OSError):
            sys.stderr.write(f"{kind}: {printable(message)}\n")
            sys.stderr.flush()


def out(text: str) -> None:
    """If the reader has gone, the command still reaches its verdict and its exit code."""
    from infer_cli.support.files import write_whole

    with suppress(BrokenPipeError):
        write_whole(STDOUT, text.encode(), "to stdout")


def show_notes() -> None:
    import warnings

    from infer_cli.support import notes

    notes.before_logging.append(_route_notes)
    # Decoders remark on damage that we either report ourselves or can safely ignore.
    warnings.filterwarnings("ignore", module=r"PIL\.|pi_heif|tifffile|huggingface_hub")


def quieten_libraries() -> None:
    """Decoders also log such remarks."""
    import logging

    logging.getLogger().addHandler(logging.NullHandler())


def _route_notes() -> None:
    import logging

    said: set[str] = set()

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := record.getMessage()) not in said:
                said.add(message)
                say("note", message)

    logging.getLogger("infer_cli").handlers = [Notes()]
