"""The suite's results as text, JSON and JUnit XML."""

from collections.abc import Sequence
from typing import Any

from infer_cli.conformance.suite import CaseResult
from infer_cli.support.junit import TestCase, to_junit
from infer_cli.support.text import printable

_RESULTS = ("passed", "failed", "skipped")


def line(case: CaseResult) -> str:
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
