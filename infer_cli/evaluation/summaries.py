"""An evaluation for people and for CI: as text, Markdown and JUnit XML."""

import re
from collections.abc import Mapping
from typing import Any

from infer_cli.support.junit import TestCase, to_junit
from infer_cli.support.tables import Table, align
from infer_cli.support.text import plural, printable

Summary = Mapping[str, Any]

_MOST_CLASSES, _MOST_CONFUSIONS, _MOST_CHANGES_IN_MARKDOWN = 20, 10, 200


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _describe(gate: Mapping[str, Any]) -> str:
    name, limit, value = gate["name"], gate["limit"], gate["value"]
    if name == "max-changed":
        return f"{value} changed, and at most {limit} may"
    return f"top-{name[-1]} is {value:.6g}, and at least {limit:g} is needed"


def headline(summary: Summary) -> list[tuple[str, str]]:
    """Return the main figures and the gates' verdicts, as pairs of a name and a text."""
    rows = [("images", f"{summary['images']:,}, of which {summary['failed']:,} failed")]
    for k in (1, 5):
        if (accuracy := summary[f"top{k}"]) is not None:
            low, high = map(percent, summary[f"top{k}_interval"])
            rows.append((f"top-{k}", f"{percent(accuracy)} (95% interval {low} to {high})"))
    if baseline := summary["baseline"]:
        counts = "{changed:,} of {compared:,} changed, {new:,} new".format(**baseline)
        rows.append(("baseline", counts))
    return rows + [("passed" if g["passed"] else "FAILED", _describe(g)) for g in summary["gates"]]


def _class_name(entry: Mapping[str, Any], prefix: str = "") -> str:
    index = entry[f"{prefix}index"]
    return "failed" if index is None else f"{index} {entry[f'{prefix}label']}"


def _changes(summary: Summary) -> list[tuple[str, str, str]]:
    changes = summary["baseline"]["changes"] if summary["baseline"] else []
    return [(c["path"], _class_name(c, "before_"), c["error"] or _class_name(c)) for c in changes]


def tables(summary: Summary, most_changes: int | None = None) -> list[Table]:
    """Return the tables of classes, confusions and changes, leaving out any that is empty."""
    classes, title = [c for c in summary["classes"] if c["images"]], "By class"
    if len(classes) > _MOST_CLASSES:
        title = f"The {_MOST_CLASSES} of {len(classes):,} classes with the lowest recall"
        classes = sorted(classes, key=lambda c: (c["recall"], -c["images"]))[:_MOST_CLASSES]
    by_class = [
        (_class_name(c), f"{c['images']:,}", percent(c["precision"]), percent(c["recall"]))
        for c in classes
    ]
    commonest = summary["confusions"][:_MOST_CONFUSIONS]
    confusions = [(_class_name(c, "true_"), _class_name(c), f"{c['count']:,}") for c in commonest]
    shown = (changes := _changes(summary))[:most_changes]
    partly = f"The first {len(shown)} of {len(changes):,} changed"
    all_tables = [
        Table(title, ("class", "images", "precision", "recall"), by_class),
        Table("Commonest confusions", ("true class", "taken for", "images"), confusions),
        Table("Changed" if shown == changes else partly, ("image", "before", "now"), shown),
    ]
    return [table for table in all_tables if table.rows]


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
    lines += [f"- **{name}**: {value}" for name, value in headline(summary)]
    for table in tables(summary, _MOST_CHANGES_IN_MARKDOWN):
        rows = (table.columns, ["---"] * len(table.columns), *table.rows)
        lines += ["", f"### {table.title}", ""]
        lines += (f"| {' | '.join(map(_escaped, row))} |" for row in rows)
    return "\n".join(lines) + "\n"


def junit(summary: Summary) -> str:
    """Make a test case for each gate, and one for every image having been classified."""

    def case(name: str, passed: bool, message: str) -> TestCase:
        changes = _changes(summary) if name == "max-changed" else []
        details = [message, *(f"{path}: was {before}, now {now}" for path, before, now in changes)]
        return TestCase(summary["model"], name, "passed" if passed else "failed", message, details)

    failures = f"{plural(summary['failed'], 'image')} of {summary['images']:,} failed"
    cases = [case(gate["name"], gate["passed"], _describe(gate)) for gate in summary["gates"]]
    cases.append(case("every-image-classified", not summary["failed"], failures))
    return to_junit("infer-cli eval", cases, text(summary))
