"""Running one task in the export subprocess, and turning its outcome into notes or an error."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli import errors
from infer_cli.errors import ModelError
from infer_cli.models.exporting import worker
from infer_cli.support.notes import note
from infer_cli.support.text import printable

# The first argument is the folder of this copy of infer-cli, and the rest are the search path.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; import infer_cli; del sys.path[0];"
    f"import {worker.__name__} as worker; worker.main()"
)
_SETTINGS = {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
_KILLED = -9  # As by Linux, when memory runs out.


class Task(NamedTuple):
    function: str  # As "module:name".
    libraries: tuple[str, ...]  # The packages of the extra that it needs.

    def missing_library(self) -> str | None:
        """Return the first of the libraries that is not installed. None of them is imported."""
        return next((name for name in self.libraries if not _is_installed(name)), None)


UNPICKLE = Task("infer_cli.models.exporting.unpickling:unpickle", ("torch",))
EXPORT_BARE = Task("infer_cli.models.exporting.bare_networks:export", ("torch", "timm"))
EXPORT = {
    "timm": Task("infer_cli.models.exporting.timm_networks:export", ("torch", "timm")),
    "transformers": Task(
        "infer_cli.models.exporting.transformers_networks:export", ("torch", "transformers")
    ),
}


def run_task(task: Task, failure: str, **arguments: Any) -> None:
    """Call a task's function in a subprocess. The arguments have to be JSON values.

    `failure` starts the message for an error that has none of its own, as in "cannot export x".
    """
    request = {"task": task.function, "libraries": task.libraries}
    line = json.dumps(request | {"failure": failure, "arguments": arguments})
    try:
        status, output = _run(f"{line}\n".encode())
    except OSError as error:
        raise ModelError(f"{failure}: cannot start Python: {error.strerror}") from error
    before, found, after = output.rpartition(worker.REPLY_MARK)
    if not found:
        raise _ended_early(failure, status, before + after)
    reply = json.loads(after.partition("\n")[0])
    for text in reply["notes"]:
        note(text)
    if "error" in reply:
        raise ModelError(reply["error"], hint=reply["hint"])


def _is_installed(package: str) -> bool:
    with suppress(ImportError, ValueError):
        return find_spec(package) is not None
    return False


def _run(request: bytes) -> tuple[int, str]:
    """Return the subprocess's exit status, and all that it printed."""
    package_folder = Path(errors.__file__).absolute().parents[1]
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, package_folder, *_search_path()],
        stdin=subprocess.PIPE,  # This stays open. The subprocess ends when it closes.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        env={"ORT_DISABLE_TELEMETRY": "1", **os.environ, **_SETTINGS},
        start_new_session=True,  # Ctrl-C is for this process, which then ends the other.
    ) as process:
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(request)
            output = process.stdout.read().decode(errors="replace")
            return process.wait(), output
        finally:
            process.kill()
            process.wait()


def _search_path() -> list[str]:
    """Return `sys.path` without the user's own folders, where a timm.py would hide the library."""
    own, main = {os.path.realpath(os.curdir)}, vars(sys.modules["__main__"])
    if main.get("__file__") and not main.get("__spec__"):  # A script, and not `python -m`.
        own.add(os.path.dirname(os.path.realpath(main["__file__"])))
    return [os.path.abspath(entry) for entry in sys.path if os.path.realpath(entry) not in own]


def _ended_early(failure: str, status: int, output: str) -> ModelError:
    if status == _KILLED:
        message = f"{failure}: PyTorch's process was killed, probably for lack of memory"
        return ModelError(message, hint=worker.MEMORY_HINT)
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    last_line = printable(output.strip().rpartition("\n")[2][:300])
    said = f": {last_line}" if last_line else ""
    return ModelError(f"{failure}: PyTorch's process crashed ({how}){said}")
