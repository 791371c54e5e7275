"""Running the cases on one device."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from importlib import import_module
from typing import NamedTuple

from infer_cli.conformance.trial import CASES, Case, Failure, Skip, Trial
from infer_cli.devices import registry
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.devices.interface import Device
from infer_cli.errors import Error

_MOST_SECONDS = 300

for _module in ("describing", "running", "operators"):  # In this order, each adds its cases.
    import_module(f"{__package__}.{_module}")


class Outcome(NamedTuple):
    name: str
    result: str
    """`passed`, `failed` or `skipped`."""
    reason: str | None
    seconds: float


def run(context: Context, only: Sequence[str] = ()) -> Iterator[Outcome]:
    """A device that cannot be opened is an error, and not a list of failures."""
    if len(context.devices) > 1 or context.devices[0].kind == "auto":
        raise Error("the suite checks one device", hint="infer-cli devices lists them")
    (info,) = registry.candidates(context.devices)
    cases = [c for c in CASES if not only or any(fnmatchcase(c.name, f"*{g}*") for g in only)]
    if not cases:
        raise Error(f"no case is named like {', '.join(only)}", hint="try --only operator/Conv")
    device = registry.open_device(info)
    device.status()
    return (_outcome(case, device, info, context) for case in cases)


def _outcome(case: Case, device: Device, info: DeviceInfo, context: Context) -> Outcome:
    verdict: tuple[str, str | None] = "failed", f"it did not end within {_MOST_SECONDS} s"

    def attempt() -> None:
        nonlocal verdict
        try:
            with ExitStack() as held:
                case.run(Trial(device, info, context, held))
            verdict = "passed", None
        except Skip as skip:
            verdict = "skipped", str(skip)
        except (Failure, Error) as failure:
            verdict = "failed", str(failure)
        except Exception as error:
            verdict = "failed", f"{type(error).__name__}, which is not a typed error: {error}"

    start, thread = time.perf_counter(), threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_MOST_SECONDS)
    return Outcome(case.name, *verdict, time.perf_counter() - start)
