"""Running the command inside the test's process, with the streams and logging of a fresh one."""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from unittest import mock

from infer_cli.cli import main
from infer_cli.support import notes


def run(arguments):
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        with _streams(out, err), _default_logging(), _default_warnings():
            code = main.run(list(arguments))
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(arguments, code, out.read(), err.read())


@contextmanager
def _streams(out, err):
    """The descriptors are replaced too: records and native libraries write straight to those."""
    with ExitStack() as undo:
        for number, file, redirect in ((1, out, redirect_stdout), (2, err, redirect_stderr)):
            undo.callback(os.close, saved := os.dup(number))
            undo.callback(os.dup2, saved, number)
            os.dup2(file.fileno(), number)
            text = open(number, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
            undo.enter_context(redirect(undo.enter_context(text)))
        yield


@contextmanager
def _default_logging():
    """Without pytest's handlers, a stray log record reaches stderr as it would for a user."""
    with (
        mock.patch.object(logging.getLogger(), "handlers", []),
        mock.patch.object(logging.getLogger("infer_cli"), "handlers", []),
        mock.patch.object(notes, "before_logging", []),
    ):
        yield


@contextmanager
def _default_warnings():
    with warnings.catch_warnings():
        warnings.resetwarnings()
        for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)
        warnings.showwarning = lambda *given: sys.stderr.write(warnings.formatwarning(*given[:4]))
        yield
