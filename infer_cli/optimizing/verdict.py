"""The summary of `optimize`, in words."""

from typing import Any

from infer_cli.optimizing.optimizer import LEAST_SPEEDUP, images_to_tell
from infer_cli.support.text import plural, printable


def to_text(found: dict[str, Any]) -> str:
    (low, high), goal = found["agreement_interval"], found["goal"]
    used = (
        f"{found['calibrated']:,} to calibrate, {found['tuned']:,} to tune, "
        f"{found['checked']:,} others to check"
    )
    left_out = {"copies": found["copies"], "failed": found["failed"]}
    used += "".join(f"; {what}: {count:,}" for what, count in left_out.items() if count)
    rows = [
        ("images", used),
        ("int8", f"{found['int8_layers']} of {plural(found['layers'], 'layer')}"),
        (
            "agreement",
            f"{found['agreement']:.2%} ({found['differing']:,} of {found['checked']:,} differ; "
            f"95% confidence interval {low:.2%} to {high:.2%})"
            + (f", goal {100 * goal:g}%" if goal else ""),
        ),
    ]
    if not found["enough_images"]:
        count = images_to_tell(goal)
        needs = (
            f": that takes at least {count:,} to check"
            if count and count > found["checked"]
            else ""
        )
        rows.append(("", f"too few images to tell whether the goal holds in general{needs}"))
    again = f"{found['run_again']:.1%}"
    guard = f"where the margin is under {found['margin']:.3g}" if found["guarded"] else "no guard"
    rows.append(("run again", f"{again} ({guard})"))
    rows.append(("speed-up", f"{found['speedup']:.2f}x on this machine, model alone"))
    rows.append(("written", found["output"] or "nothing"))
    return "".join(f"{title:<12}{printable(value)}\n" for title, value in rows)


def complaints(found: dict[str, Any]) -> list[tuple[str, str]]:
    """What was missed, each with what to try."""
    goal = found["goal"] or 0
    said = {
        "agreement": (
            f"the goal was missed: {found['agreement']:.2%} agree, not {100 * goal:g}%",
            "more images give a better threshold; or lower --agreement",
        ),
        "speed": (
            f"the result is no faster: {found['speedup']:.2f}x, where {LEAST_SPEEDUP}x would count",
            "int8 is too coarse for this model; a lower --agreement runs fewer images again"
            if found["run_again"] > 0.25
            else "small and depthwise models gain little from int8, as do older processors",
        ),
    }
    return [said[name] for name in found["missed"]]
