"""The summary of `optimize`, in words."""

import math
from typing import Any

from infer_cli.evaluation.metrics import wilson
from infer_cli.optimizing.engines import NAMES
from infer_cli.optimizing.optimizer import LEAST_SPEEDUP
from infer_cli.support.text import plural, printable


def to_text(summary: dict[str, Any]) -> str:
    (low, high), goal = summary["agreement_interval"], summary["goal"]
    sets = "{calibrated:,} to calibrate, {tuned:,} to tune, {checked:,} others to check"
    unused = "".join(f"; {key}: {summary[key]:,}" for key in ("copies", "failed") if summary[key])
    differing = "{differing:,} of {checked:,} differ".format(**summary)
    interval = f"95% confidence interval {low:.2%} to {high:.2%}"
    agreement = f"{summary['agreement']:.2%} ({differing}; {interval})"
    rows = [
        ("images", sets.format(**summary) + unused),
        ("int8", f"{summary['int8_layers']} of {plural(summary['layers'], 'layer')}"),
        ("agreement", f"{agreement}, goal {100 * goal:g}%" if goal else agreement),
    ]
    if not summary["enough_images"]:
        # With no image differing, the interval of n images starts at n / (n + z * z).
        z_squared = 1 / wilson(1, 1)[0] - 1
        count = math.ceil(z_squared * goal / (1 - goal)) if goal < 1 else 0
        needs = f": that takes at least {count:,} to check" if count > summary["checked"] else ""
        rows.append(("", f"too few images to tell whether the goal holds in general{needs}"))
    margin = summary["margin"]
    guard = f"where the margin is under {margin:.3g}" if summary["guarded"] else "no guard"
    rows.append(("run again", f"{summary['run_again']:.1%} ({guard})"))
    rows.append(("speed-up", f"{summary['speedup']:.2f}x on this machine, model alone"))
    new, old = NAMES[summary["engine"]], NAMES[summary["float_engine"]]
    rows.append(("engines", f"{new} for the new model, {old} in fp32 for the float one"))
    rows.append(("written", summary["output"] or "nothing"))
    return "".join(f"{title:<12}{printable(value)}\n" for title, value in rows)


def notes(summary: dict[str, Any]) -> list[str]:
    """Return what the user should know before relying on the result for speed."""
    found = []
    if summary["output"] and summary["layout"] == "openvino":
        found.append("this model is laid out for OpenVINO; onnxruntime runs it, but more slowly")
    if (in_bf16 := summary["bf16_speedup"] or 0) >= LEAST_SPEEDUP * max(1, summary["speedup"]):
        found.append(
            f"on this processor the float model is quicker still in bfloat16, at {in_bf16:.2f}x;"
            " classify it with --precision bf16"
        )
    return found


def complaints(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Return an error message and a hint for each target that was missed."""
    goal, speedup = summary["goal"] or 0, summary["speedup"]
    messages = {
        "agreement": (
            f"the goal was missed: {summary['agreement']:.2%} agree, not {100 * goal:g}%",
            "more images give a better threshold; or lower --agreement",
        ),
        "speed": (
            f"the result is no faster: {speedup:.2f}x, where {LEAST_SPEEDUP}x would count",
            "int8 is too coarse for this model; a lower --agreement runs fewer images again"
            if summary["run_again"] > 0.25
            else "small and depthwise models gain little from int8, as do older processors",
        ),
    }
    return [messages[name] for name in summary["missed"]]
