"""An evaluation for people and for CI: as text, Markdown and JUnit XML."""

import re
from collections.abc import Mapping
from typing import Any

from infer_cli.evaluation.gates import describe
from infer_cli.support.junit import TestCase, to_junit
from infer_cli.support.tables import Table, align
from infer_cli.support.text import plural, printable

Summary = Mapping[str, Any]

_MOST_CLASSES, _MOST_CONFUSIONS, _MOST_CHANGES_IN_MARKDOWN = 20, 10, 200


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def headline(summary: Summary) -> list[tuple[str, str]]:
    rows = [("images", f"{summary['images']:,}, of which {summary['failed']:,} failed")]
    for k in (1, 5):
        if summary[f"top{k}"] is not None:
            low, high = map(percent, summary[f"top{k}_interval"])
            rows.append(
                (f"top-{k}", f"{percent(summary[f'top{k}'])} (95% interval {low} to {high})")
            )
    if found := summary["baseline"]:
        rows.append(
            (
                "baseline",
                f"{found['changed']:,} of {found['compared']:,} changed, {found['new']:,} new",
            )
        )
    return rows + [("passed" if g["passed"] else "FAILED", describe(g)) for g in summary["gates"]]


def _changes(summary: Summary) -> list[tuple[str, str, str]]:
    def named(index: int | None, label: str | None) -> str:
        return "failed" if index is None else f"{index} {label}"

    return [
        (
            c["path"],
            named(c["before_index"], c["before_label"]),
            c["error"] or named(c["index"], c["label"]),
        )
        for c in (summary["baseline"] or {}).get("changes", ())
    ]


def tables(summary: Summary, most_changes: int | None = None) -> list[Table]:
    classes, title = [c for c in summary["classes"] if c["images"]], "By class"
    if len(classes) > _MOST_CLASSES:
        title = f"The {_MOST_CLASSES} of {len(classes):,} classes with the lowest recall"
        classes = sorted(classes, key=lambda c: (c["recall"], -c["images"]))[:_MOST_CLASSES]
    by_class = [
        (
            f"{c['index']} {c['label']}",
            f"{c['images']:,}",
            percent(c["precision"]),
            percent(c["recall"]),
        )
        for c in classes
    ]
    confusions = [
        (f"{c['true_index']} {c['true_label']}", f"{c['index']} {c['label']}", f"{c['count']:,}")
        for c in summary["confusions"][:_MOST_CONFUSIONS]
    ]
    changes = _changes(summary)
    shown = changes[:most_changes]
    changed = (
        "Changed" if shown == changes else f"The first {len(shown)} of {len(changes):,} changed"
    )
    found = [
        Table(title, ("class", "images", "precision", "recall"), by_class),
        Table("Commonest confusions", ("true class", "taken for", "images"), confusions),
        Table(changed, ("image", "before", "now"), shown),
    ]
    return [table for table in found if table.rows]


def _aligned(table: Table) -> str:
    lines = align([table.columns, *table.rows])
    return "".join([f"{table.title}\n", *(f"  {line}\n" for line in lines), "\n"])


def text(summary: Summary) -> str:
    """The verdict comes last, where a terminal or a CI log leaves it in view."""
    last = (f"{name:<10}{value}\n" for name, value in headline(summary))
    return "".join([*map(_aligned, tables(summary)), *last])


def ranking(found: Summary) -> str:
    rows = [
        (r["recipe"], percent(r["top1"]), " to ".join(map(percent, r["top1_interval"])),
         percent(r["top5"]), f"{r['true_class_score']:.4f}")
        for r in found["ranking"]
    ]  # fmt: skip
    columns = ("recipe", "top-1", "95% interval", "top-5", "true class's score")
    return _aligned(
        Table(f"Recipes on {plural(found['images'], 'image')}, best first", columns, rows)
    )[:-1]


def _inert(cell: str) -> str:
    """Text in which Markdown, HTML and GitHub find nothing to act on."""
    return re.sub(r"[\\`*_\[\]<>|&~!#@:$]|(?<=www)\.", lambda m: f"&#{ord(m[0])};", printable(cell))


def markdown(summary: Summary) -> str:
    verdict = ("passed" if summary["passed"] else "failed") if summary["gates"] else "results"
    lines = [f"## {_inert(summary['model'])}: {verdict}", ""]
    lines += [f"- **{name}**: {value}" for name, value in headline(summary)]
    for table in tables(summary, _MOST_CHANGES_IN_MARKDOWN):
        rows = (table.columns, ["---"] * len(table.columns), *table.rows)
        lines += [
            "",
            f"### {table.title}",
            "",
            *(f"| {' | '.join(map(_inert, row))} |" for row in rows),
        ]
    return "\n".join(lines) + "\n"


def junit(summary: Summary) -> str:
    """Make a test case for each gate, and one for every image having been classified."""

    def case(name: str, passed: bool, message: str) -> TestCase:
        changes = _changes(summary) if name == "max-changed" else []
        details = [message, *(f"{path}: was {before}, now {now}" for path, before, now in changes)]
        return TestCase(summary["model"], name, "passed" if passed else "failed", message, details)

    failures = f"{plural(summary['failed'], 'image')} of {summary['images']:,} failed"
    cases = [case(gate["name"], gate["passed"], describe(gate)) for gate in summary["gates"]]
    cases.append(case("every-image-classified", not summary["failed"], failures))
    return to_junit("infer-cli eval", cases, text(summary))
