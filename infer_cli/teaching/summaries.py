"""The summary of `teach`, for people."""

from collections.abc import Sequence

from infer_cli.evaluation.summaries import Summary, percent
from infer_cli.support.tables import align
from infer_cli.support.text import plural
from infer_cli.teaching.findings import WEAK_RECALL

_MOST_ROWS = 20


def text(summary: Summary) -> str:
    classes = summary["classes"]
    weak = sorted((c for c in classes if c["weak"]), key=lambda c: c["recall"])
    weak_rows = [
        (c["label"], f"{c['examples']:,}", percent(c["recall"]), c["taken_for"]) for c in weak
    ]
    misfiled = [(m["path"], m["looks_like"], f"{m['score']:.2f}") for m in summary["misfiled"]]
    lines = align(_headline(summary))
    lines += _table(("weak class", "examples", "recall", "often taken for"), weak_rows)
    lines += _table(("may be misfiled", "looks like", "score"), misfiled)
    return "\n".join(lines) + "\n"


def _headline(summary: Summary) -> list[tuple[str, str]]:
    classes, used = summary["classes"], f"{summary['examples']:,}"
    left_out = {"failed": summary["failed"], "repeated": summary["copies"]}
    more = "".join(f"; {count:,} {why}" for why, count in left_out.items() if count)
    rows = [("examples", f"{used} in {plural(len(classes), 'class')}{more}")]
    if summary["top1"] is None:
        rows.append(("top-1", "unknown: measuring it takes two classes of two examples"))
    else:
        interval = "95% interval {} to {}".format(*map(percent, summary["top1_interval"]))
        rows.append(("top-1", f"{percent(summary['top1'])} cross-validated ({interval})"))
        if single := [c["label"] for c in classes if c["recall"] is None]:
            listed = ", ".join(single[:_MOST_ROWS]) + (", ..." if single[_MOST_ROWS:] else "")
            rows.append(("unchecked", f"with one example each: {listed}"))
        if not any(c["weak"] for c in classes):
            rows.append(
                ("weak classes", f"none that was checked has a recall under {WEAK_RECALL:.0%}")
            )
    if (weight := summary["name_weight"]) is not None:
        rows.append(("class names", f"weight {weight:.2f}, where 0 is unused and 1 is --classes"))
    return [*rows, ("written", summary["output"])]


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    rest = [f"and {len(rows) - _MOST_ROWS:,} more, which --json lists"] if rows[_MOST_ROWS:] else []
    return ["", *align([titles, *rows[:_MOST_ROWS]]), *rest]
