"""The checks that decide `eval`'s exit code. They use the point estimate."""

from collections.abc import Mapping
from typing import Any


def judge(
    summary: Mapping[str, Any], least: Mapping[str, float | None], max_changed: int
) -> list[dict[str, Any]]:
    gates = [
        {
            "name": f"min-{name}",
            "limit": limit,
            "value": summary[name],
            "passed": summary[name] >= limit,
        }
        for name, limit in least.items()
        if limit is not None
    ]
    if summary["baseline"]:
        changed = summary["baseline"]["changed"]
        gates.append(
            {
                "name": "max-changed",
                "limit": max_changed,
                "value": changed,
                "passed": changed <= max_changed,
            }
        )
    return gates


def describe(gate: Mapping[str, Any]) -> str:
    if gate["name"] == "max-changed":
        return f"{gate['value']} changed, and at most {gate['limit']} may"
    return (
        f"top-{gate['name'][-1]} is {gate['value']:.6g}, and at least {gate['limit']:g} is needed"
    )
