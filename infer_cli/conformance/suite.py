"""Running the cases on one device, and reporting the results as text, JSON and JUnit XML."""

import threading
import time
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from infer_cli.conformance import description_cases, execution_cases, operator_cases
from infer_cli.conformance.harness import Case, CaseFailed, CaseSkipped
from infer_cli.devices import registry
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.devices.interface import Device
from infer_cli.errors import Error
from infer_cli.support.junit import TestCase, to_junit
from infer_cli.support.text import printable

_TIMEOUT_SECONDS = 300
_RESULTS = ("passed", "failed", "skipped")


class CaseResult(NamedTuple):
    """How one case ended."""

    name: str
    result: str  # `passed`, `failed` or `skipped`.
    reason: str | None
    seconds: float


def run(context: Context, only: Sequence[str] = ()) -> Iterator[CaseResult]:
    """Run the cases whose names match any of `only`. A device that cannot be opened raises."""
    if len(context.devices) > 1 or context.devices[0].kind == "auto":
        raise Error("the suite checks one device", hint="infer-cli devices lists them")
    (info,) = registry.candidates(context.devices)
    cases = [*description_cases.cases(), *execution_cases.CASES, *operator_cases.CASES]
    patterns = [f"*{glob}*" for glob in only] or ["*"]
    cases = [case for case in cases if any(fnmatchcase(case.name, p) for p in patterns)]
    if not cases:
        raise Error(f"no case is named like {', '.join(only)}", hint="try --only operator/Conv")
    device = registry.open_device(info)
    device.status()
    return (_run_case(case, device, info, context) for case in cases)


def _run_case(case: Case, device: Device, info: DeviceInfo, context: Context) -> CaseResult:
    """Run one case in a thread of its own, so that a driver that hangs only fails the case."""
    verdict: tuple[str, str | None] = "failed", f"it did not end within {_TIMEOUT_SECONDS} s"

    def attempt() -> None:
        nonlocal verdict
        try:
            harness = case.harness(device, info, context)
            with harness.cleanup:
                case.run(harness)
            verdict = "passed", None
        except CaseSkipped as skip:
            verdict = "skipped", str(skip)
        except (CaseFailed, Error) as failure:
            verdict = "failed", str(failure)
        except Exception as error:
            verdict = "failed", f"{type(error).__name__}, which is not a typed error: {error}"

    start, thread = time.perf_counter(), threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(_TIMEOUT_SECONDS)
    return CaseResult(case.name, *verdict, time.perf_counter() - start)


def to_line(case: CaseResult) -> str:
    result = "FAILED" if case.result == "failed" else case.result
    reason = f": {case.reason}" if case.reason else ""
    return printable(f"{result:<8} {case.name}{reason}") + "\n"


def summary(device: str, cases: Sequence[CaseResult]) -> dict[str, Any]:
    """Return the JSON report, from which `totals` and `junit` are made."""
    counts = {result: sum(case.result == result for case in cases) for result in _RESULTS}
    return {"device": device, **counts, "cases": [case._asdict() for case in cases]}


def totals(report: dict[str, Any]) -> str:
    counts = ", ".join(f"{report[result]} {result}" for result in _RESULTS)
    return f"\n{printable(report['device'])}: {counts}\n"


def junit(report: dict[str, Any]) -> str:
    tests = []
    for case in report["cases"]:
        group, _, name = case["name"].partition("/")
        tests.append(TestCase(group, name, case["result"], case["reason"], seconds=case["seconds"]))
    return to_junit(f"infer-cli devices check {report['device']}", tests)
