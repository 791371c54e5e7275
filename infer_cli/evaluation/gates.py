"""The gates that decide the exit code. They use the measured value, and not its interval."""

from collections.abc import Mapping
from typing import Any

from infer_cli.evaluation.options import EvalOptions
from infer_cli.support.text import printable

Summary = Mapping[str, Any]


def judge(summary: Summary, options: EvalOptions) -> list[dict[str, Any]]:
    gates = []

    def add(name: str, limit: float, value: float) -> None:
        passed = value >= limit if name.startswith("min") else value <= limit
        gates.append({"name": name, "limit": limit, "value": value, "passed": passed})

    if options.min_top1 is not None:
        add("min-top1", options.min_top1, summary["top1"])
    if options.min_top5 is not None:
        add("min-top5", options.min_top5, summary["top5"])
    if options.min_recall is not None:
        worst = by_recall(summary)[0]
        add("min-recall", options.min_recall, worst["recall"])
        gates[-1] |= {"index": worst["index"], "label": worst["label"]}
    if baseline := summary["baseline"]:
        if options.max_changed is not None or options.max_drop is None:
            add("max-changed", options.max_changed or 0, baseline["changed"])
        if options.max_drop is not None:
            add("max-drop", options.max_drop, baseline["drop"])
            if baseline["f1_drop"] is not None:
                add("max-drop-f1", options.max_drop, baseline["f1_drop"])
    return gates


def by_recall(summary: Summary) -> list[dict[str, Any]]:
    """Return the classes that have any image, the worst first."""
    classes = (entry for entry in summary["classes"] if entry["images"])
    return sorted(classes, key=lambda entry: (entry["recall"], -entry["images"]))


def describe(gate: Mapping[str, Any]) -> str:
    name, limit, value = gate["name"], gate["limit"], gate["value"]
    if name == "max-changed":
        return f"{value} changed, and at most {limit} may"
    if name.startswith("max-drop"):
        what = "top-1" if name == "max-drop" else "micro F1"
        change = f"fell by {value:.6g}" if value > 0 else "did not fall"
        return f"{what} {change}, and may fall by at most {limit:g}"
    what = f"top-{name[-1]}"
    if name == "min-recall":
        what = f"the lowest recall, of class {gate['index']} {printable(gate['label'])},"
    return f"{what} is {value:.6g}, and at least {limit:g} is needed"
