"""The checks that decide `eval`'s exit code. They use the measured value, not its interval."""

from collections.abc import Mapping
from typing import Any

from infer_cli.evaluation.options import EvalOptions

Gate = dict[str, Any]


def judge(summary: Mapping[str, Any], options: EvalOptions) -> list[Gate]:
    """Return each gate that applies, with its limit, the measured value and whether it passed."""
    checks = [
        (f"min-{name}", limit, summary[name], summary[name] >= limit)
        for name, limit in (("top1", options.min_top1), ("top5", options.min_top5))
        if limit is not None
    ]
    if summary["baseline"]:
        limit, changed = options.max_changed or 0, summary["baseline"]["changed"]
        checks.append(("max-changed", limit, changed, changed <= limit))
    return [dict(zip(("name", "limit", "value", "passed"), check)) for check in checks]


def describe(gate: Gate) -> str:
    name, limit, value = gate["name"], gate["limit"], gate["value"]
    if name == "max-changed":
        return f"{value} changed, and at most {limit} may"
    return f"top-{name[-1]} is {value:.6g}, and at least {limit:g} is needed"
