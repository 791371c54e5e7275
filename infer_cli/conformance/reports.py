"""The suite's outcomes as text, JSON and JUnit XML."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from infer_cli.conformance.suite import Outcome
from infer_cli.support.text import printable

_RESULTS = ("passed", "failed", "skipped")


def line(outcome: Outcome) -> str:
    result = "FAILED" if outcome.result == "failed" else outcome.result
    return (
        printable(f"{result:<8} {outcome.name}{f': {outcome.reason}' * bool(outcome.reason)}")
        + "\n"
    )


def summary(device: str, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    counts = {result: sum(o.result == result for o in outcomes) for result in _RESULTS}
    return {"device": device, **counts, "cases": [outcome._asdict() for outcome in outcomes]}


def totals(found: dict[str, Any]) -> str:
    counts = ", ".join(f"{found[result]} {result}" for result in _RESULTS)
    return f"\n{printable(found['device'])}: {counts}\n"


def junit(found: dict[str, Any]) -> str:
    counts = {
        "tests": len(found["cases"]),
        "failures": found["failed"],
        "skipped": found["skipped"],
    }
    totals = {name: str(count) for name, count in counts.items()}
    root = ElementTree.Element("testsuites", totals)
    title = printable(f"infer-cli devices check {found['device']}")
    suite = ElementTree.SubElement(root, "testsuite", totals, name=title, errors="0")
    for outcome in found["cases"]:
        group, _, name = outcome["name"].partition("/")
        seconds = f"{outcome['seconds']:.3f}"
        element = ElementTree.SubElement(
            suite, "testcase", classname=group, name=name, time=seconds
        )
        if outcome["reason"] is not None:
            tag = "failure" if outcome["result"] == "failed" else "skipped"
            ElementTree.SubElement(element, tag, message=printable(outcome["reason"]))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
