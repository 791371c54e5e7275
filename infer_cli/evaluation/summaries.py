"""An evaluation for people and for CI: as text, Markdown and JUnit XML."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from infer_cli.evaluation import gates
from infer_cli.support.junit import TestCase, to_junit
from infer_cli.support.tables import Table, align
from infer_cli.support.text import plural, printable

Summary = Mapping[str, Any]

_MOST_CLASSES, _MOST_CONFUSIONS, _MOST_CHANGES_IN_MARKDOWN = 20, 10, 200
_SIGNIFICANCE = 0.05
_LEAST_STEP_IN_COVERAGE = 0.05  # Between the rows that are shown.


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def headline(summary: Summary) -> list[tuple[str, str]]:
    """Return the main figures and the gates' verdicts, as pairs of a name and a text."""
    rows = [("images", f"{summary['images']:,}, of which {summary['failed']:,} failed")]
    for k in (1, 5) if summary["auc"] is None else (1,):  # Of two classes, top-5 says nothing.
        if (accuracy := summary[f"top{k}"]) is not None:
            low, high = map(percent, summary[f"top{k}_interval"])
            rows.append((f"top-{k}", f"{percent(accuracy)} (95% interval {low} to {high})"))
    forms = {
        "balanced_accuracy": ("balanced", "{balanced_accuracy:.1%} accuracy, the mean recall"),
        "mean_average_precision": ("mAP", "{mean_average_precision:.1%} mean average precision"),
        "exact_match": ("exact", "{exact_match:.1%} have just their true labels"),
        "macro_f1": ("F1", "{macro_f1:.1%} macro, {micro_f1:.1%} micro"),
        "auc": ("AUC", "{auc:.4f}"),
        "calibration_error": ("ECE", "{calibration_error:.1%} expected calibration error"),
    }
    for key, (name, form) in forms.items():
        if summary[key] is not None:
            rows.append((name, form.format(**summary)))
    if best := summary["best_threshold"]:
        rows.append(
            ("threshold", f"{best['threshold']!r} is the best, with top-1 {best['top1']:.1%}")
        )
    if baseline := summary["baseline"]:
        counts = "{changed:,} of {compared:,} changed, {new:,} new".format(**baseline)
        rows.append(("baseline", counts))
        if baseline["paired"] and baseline["changed"]:
            rows.append(("changes", _effect_of_changes(baseline)))
    verdicts = summary["gates"]
    return rows + [("passed" if g["passed"] else "FAILED", gates.describe(g)) for g in verdicts]


def _effect_of_changes(baseline: Mapping[str, Any]) -> str:
    verdict = (
        "significantly better" if baseline["fixed"] > baseline["broken"] else "significantly worse"
    )
    if baseline["p_value"] >= _SIGNIFICANCE:
        verdict = "this could be chance"
    counts = "{fixed:,} fixed, {broken:,} broken, top-1 from {top1_before:.1%} to {top1:.1%}"
    return f"{counts.format(**baseline)}; {verdict} (McNemar, p = {baseline['p_value']:.2g})"


def _class_name(entry: Mapping[str, Any], prefix: str = "") -> str:
    if (index := entry[f"{prefix}index"]) is None:
        return "failed"
    if (labels := entry.get(f"{prefix}labels")) is not None:
        return "; ".join(labels) or "no label"
    return f"{index} {entry[f'{prefix}label']}"


def _changes(summary: Summary) -> list[tuple[str, str, str, str]]:
    """Return each change's image, its answers before and now, and its effect. The broken lead."""
    changes = summary["baseline"]["changes"] if summary["baseline"] else []
    return [
        (c["path"], _class_name(c, "before_"), c["error"] or _class_name(c), c["effect"] or "")
        for c in sorted(changes, key=lambda change: change["effect"] != "broken")
    ]


def tables(
    summary: Summary, most_changes: int | None = None, with_drawn: bool = True
) -> list[Table]:
    """Return the tables that have any row. The report draws the matrix, and so leaves it out."""
    commonest = summary["confusions"][:_MOST_CONFUSIONS]
    confusions = [(_class_name(c, "true_"), _class_name(c), f"{c['count']:,}") for c in commonest]
    all_tables = [
        _class_table(summary),
        *([_matrix(summary["confusion_matrix"])] if with_drawn else []),
        Table("Commonest confusions", ("true class", "taken for", "images"), confusions),
        _coverage_table(summary["coverage"]),
        _change_table(summary, most_changes),
    ]
    return [table for table in all_tables if table.rows]


def _class_table(summary: Summary) -> Table:
    classes, title = [c for c in summary["classes"] if c["images"]], "By class"
    if len(classes) > _MOST_CLASSES:
        title = f"The {_MOST_CLASSES} of {len(classes):,} classes with the lowest recall"
        classes = gates.by_recall(summary)[:_MOST_CLASSES]
    figures = {"precision": "precision", "recall": "recall", "f1": "F1"}
    if summary["mean_average_precision"] is not None:
        figures["average_precision"] = "AP"
    rows = [
        (_class_name(c), f"{c['images']:,}", *(percent(c[key]) for key in figures)) for c in classes
    ]
    return Table(title, ("class", "images", *figures.values()), rows)


def _matrix(matrix: Mapping[str, Any] | None) -> Table:
    title = "Confusion matrix: a row for each true class, a column for each answer"
    if not matrix or len(matrix["indices"]) < 2:
        return Table(title, (), [])
    rows = [
        (f"{index} {label}", *(f"{count:,}" for count in counts))
        for index, label, counts in zip(matrix["indices"], matrix["labels"], matrix["counts"])
    ]
    return Table(title, ("true class", *map(str, matrix["indices"])), rows)


def _coverage_table(points: Sequence[Mapping[str, float]]) -> Table:
    """Show a limit only if it leaves out enough images more, or is the last to leave out any."""
    shown = [*points[:1]]
    for point in points:
        step = shown[-1]["coverage"] - point["coverage"]
        if step >= _LEAST_STEP_IN_COVERAGE or (step and point is points[-1]):
            shown.append(point)
    rows = [(f"{p['min_score']:g}", percent(p["coverage"]), percent(p["accuracy"])) for p in shown]
    columns = ("--min-score", "images kept", "accuracy of those")
    return Table("Accuracy against coverage", columns, rows)


def _change_table(summary: Summary, most: int | None) -> Table:
    shown = (changes := _changes(summary))[:most]
    title = "Changed" if shown == changes else f"The first {len(shown)} of {len(changes):,} changed"
    width = 4 if shown and summary["baseline"]["paired"] else 3
    return Table(title, ("image", "before", "now", "effect")[:width], [c[:width] for c in shown])


def _aligned(table: Table) -> str:
    lines = align([table.columns, *table.rows])
    return "".join([f"{table.title}\n", *(f"  {line}\n" for line in lines), "\n"])


def text(summary: Summary) -> str:
    """Lay out the summary with the verdict last, where a terminal or CI log leaves it in view."""
    last = (f"{name:<10}{value}\n" for name, value in headline(summary))
    return "".join([*map(_aligned, tables(summary)), *last])


def ranking(summary: Summary) -> str:
    """Lay out the result of `--find-recipe`."""
    rows = []
    for row in summary["ranking"]:
        interval = " to ".join(map(percent, row["top1_interval"]))
        score = f"{row['true_class_score']:.4f}"
        rows.append((row["recipe"], percent(row["top1"]), interval, percent(row["top5"]), score))
    title = f"Recipes on {plural(summary['images'], 'image')}, best first"
    columns = ("recipe", "top-1", "95% interval", "top-5", "true class's score")
    return _aligned(Table(title, columns, rows)).removesuffix("\n")


def _escaped(cell: str) -> str:
    """Escape whatever Markdown, HTML or GitHub would take as markup, a link or a mention."""
    return re.sub(r"[\\`*_\[\]<>|&~!#@:$]|(?<=www)\.", lambda m: f"&#{ord(m[0])};", printable(cell))


def markdown(summary: Summary) -> str:
    verdict = ("passed" if summary["passed"] else "failed") if summary["gates"] else "results"
    lines = [f"## {_escaped(summary['model'])}: {verdict}", ""]
    lines += [f"- **{name}**: {_escaped(value)}" for name, value in headline(summary)]
    for table in tables(summary, _MOST_CHANGES_IN_MARKDOWN):
        rows = (table.columns, ["---"] * len(table.columns), *table.rows)
        lines += ["", f"### {table.title}", ""]
        lines += (f"| {' | '.join(map(_escaped, row))} |" for row in rows)
    return "\n".join(lines) + "\n"


def junit(summary: Summary) -> str:
    """Make a test case for each gate, and one for every image having been classified."""

    def case(name: str, passed: bool, message: str) -> TestCase:
        details = [message]
        if name.startswith("max-"):
            for path, before, now, effect in _changes(summary):
                details.append(f"{path}: was {before}, now {now}{effect and f' ({effect})'}")
        elif name == "min-recall":
            limit = next(gate["limit"] for gate in summary["gates"] if gate["name"] == name)
            short = (c for c in gates.by_recall(summary) if c["recall"] < limit)
            details += (f"{_class_name(c)}: recall {c['recall']:.6g}" for c in short)
        return TestCase(summary["model"], name, "passed" if passed else "failed", message, details)

    failures = f"{plural(summary['failed'], 'image')} of {summary['images']:,} failed"
    cases = [case(gate["name"], gate["passed"], gates.describe(gate)) for gate in summary["gates"]]
    cases.append(case("every-image-classified", not summary["failed"], failures))
    return to_junit("infer-cli eval", cases, text(summary))
