"""The program of the export subprocess.

It reads one request from stdin, as a line of JSON. Its reply is the line of its output that starts
with `REPLY_MARK`, since the libraries print there too.
"""

import json
import os
import re
import sys
import threading
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, NoReturn

from infer_cli.errors import Error, ModelError, install_hint
from infer_cli.support.importing import import_object
from infer_cli.support.notes import collecting
from infer_cli.support.text import printable

REPLY_MARK = "infer-cli reply: "
MEMORY_HINT = "free some memory, or run infer-cli convert on a larger machine and copy the result"

_OUT_OF_MEMORY = re.compile(r"can't allocate memory|Cannot allocate memory|bad_alloc")


def main() -> NoReturn:
    request = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    line = f"\n{REPLY_MARK}{json.dumps(answer(**request))}\n"
    os.write(1, line.encode())
    os._exit(0)  # Unloading PyTorch would only cost time.


def answer(
    task: str, libraries: Sequence[str], failure: str, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Do a task. Return its `notes`, with an `error` and a `hint` if it failed."""
    # Tracing warns of every size that it takes as fixed. The check finds out if that matters.
    with collecting() as notes, warnings.catch_warnings(action="ignore"):
        try:
            _import_libraries(libraries, failure)
            import_object(task)(**arguments)
        except Exception as raised:  # The libraries refuse a model with exceptions of any type.
            error = raised if isinstance(raised, Error) else _explain(failure, raised)
            return {"notes": notes, "error": str(error), "hint": error.hint}
    return {"notes": notes}


def reason_of(error: BaseException) -> str:
    """Shorten a library's exception, which may hold a whole graph, to one line."""
    reason = re.split(r"\n| Please feel free| +\[Caused by", str(error).strip())[0]
    return printable(reason[:400]) or type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def _import_libraries(names: Sequence[str], failure: str) -> None:
    for name in names:
        try:
            import_module(name)
        except Exception as error:
            message = f"{failure}: {name} cannot be imported: {reason_of(error)}"
            hint = install_hint("export")
            if "torchvision::" in str(error):
                hint = "install torch and torchvision together, so that their builds match"
            raise ModelError(message, hint=hint) from error


def _explain(failure: str, error: Exception) -> ModelError:
    if is_out_of_memory(error):
        return ModelError(f"{failure}: out of memory", hint=MEMORY_HINT)
    is_full = "No space left" in str(error)
    hint = "free some space, or set INFER_CLI_CACHE to another folder" if is_full else None
    return ModelError(f"{failure}: {reason_of(error)}", hint=hint)


def _exit_with_parent() -> None:
    """The parent holds stdin open, so reading ends when the parent does, even if it is killed."""
    os.read(0, 1)
    os._exit(1)
