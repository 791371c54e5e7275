"""Results go to stdout, and everything else to stderr."""

import sys
from contextlib import suppress

STDOUT = 1


def say(kind: str, message: str) -> None:
    """Write one line to stderr. Messages quote file names and models, so they are escaped."""
    from infer_cli.text import printable

    if sys.stderr:
        with suppress(OSError):
            sys.stderr.write(f"{kind}: {printable(message)}\n")
            sys.stderr.flush()


def out(text: str) -> None:
    from infer_cli.files import write_whole

    write_whole(STDOUT, text.encode(), "to stdout")


def show_notes() -> None:
    import logging
    import warnings

    said: set[str] = set()

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := record.getMessage()) not in said:
                said.add(message)
                say("note", message)

    logging.getLogger("infer_cli").handlers = [Notes()]
    # Decoders remark on damage that we either report ourselves or can safely ignore.
    logging.getLogger().addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", module=r"PIL\.|pi_heif|tifffile|huggingface_hub")
