"""Writing test results as JUnit XML, which CI systems display."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from infer_cli.support.text import printable


class TestCase(NamedTuple):
    group: str
    name: str
    result: str  # `passed`, `failed` or `skipped`.
    message: str = ""  # Why it failed or was skipped.
    details: Sequence[str] = ()  # Lines of text that go with the message.
    seconds: float | None = None


def to_junit(title: str, cases: Sequence[TestCase], log: str | None = None) -> str:
    """Return a document with one test suite. `log` becomes the suite's standard output."""
    results = [case.result for case in cases]
    counts = {"tests": str(len(cases)), "failures": str(results.count("failed"))}
    counts["skipped"] = str(results.count("skipped"))
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name=printable(title), errors="0")
    for case in cases:
        element = SubElement(suite, "testcase", classname=printable(case.group), name=case.name)
        if case.seconds is not None:
            element.set("time", f"{case.seconds:.3f}")
        if case.result != "passed":
            tag = "failure" if case.result == "failed" else "skipped"
            problem = SubElement(element, tag, message=printable(case.message))
            problem.text = "\n".join(map(printable, case.details))
    if log is not None:
        SubElement(suite, "system-out").text = log
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
