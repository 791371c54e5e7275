"""The figures of `bench` as text, with a column for each setting."""

from collections.abc import Callable
from typing import Any

from infer_cli.support.tables import align
from infer_cli.support.text import plural, printable

Run = dict[str, Any]

_MOST_OPERATORS = 15


def to_text(figures: dict[str, Any]) -> str:
    runs: list[Run] = figures["runs"]
    rows: list[list[str]] = []

    def row(title: str, cell: Callable[[Run], str]) -> None:
        rows.append([title, *(cell(run) if "error" not in run else "" for run in runs)])

    def heading(title: str) -> None:
        rows.extend([[""], [title]])

    rows.append(["device", *(run["device"] for run in runs)])
    rows.append(["", *("failed" if "error" in run else run["precision"] for run in runs)])
    row("threads", lambda run: str(run["threads"]))
    row("batch size", lambda run: str(run["batch_size"]))
    heading("Starting, s")
    row("  load the model", lambda run: f"{figures['load_seconds']:.3f}")
    row("  prepare it", lambda run: f"{run['prepare_seconds']:.3f}")
    row("  first call", lambda run: f"{run['first_call_seconds']:.3f}")
    heading("Images a second")
    row("  model only", lambda run: f"{run['model_rate']:,.1f}")
    row("  file to label", lambda run: f"{run['file_rate']:,.1f}")
    heading("Latency, ms: p50 / p90 / p99")
    row("  model only", lambda run: _percentiles(run["model_latency_ms"]))
    row("  file to label", lambda run: _percentiles(run["latency_ms"]))

    def breakdown(title: str, parts: list[dict[str, float]]) -> None:
        heading(title)
        for name in list(dict.fromkeys(name for part in parts for name in part))[:_MOST_OPERATORS]:
            rows.append([f"  {name}", *(_share(part, name) for part in parts)])

    breakdown("Stages, ms an image", [run.get("stages_ms", {}) for run in runs])
    operators = [{o["operator"]: o["ms"] for o in run.get("operators") or ()} for run in runs]
    if any(operators):
        breakdown("Operators, ms an image", operators)

    lines = align(rows, gap=3, numbers=True)
    images = plural(figures["images"], "made-up image" if figures["made_up"] else "image")
    return "\n".join([f"{printable(figures['model'])}, on {images}", "", *lines, ""])


def _percentiles(times: dict[str, float]) -> str:
    digits = 1 if times["p50"] > 10 else 2
    return " / ".join(f"{times[p]:.{digits}f}" for p in ("p50", "p90", "p99"))


def _share(parts: dict[str, float], name: str) -> str:
    if name not in parts:
        return ""
    return f"{parts[name]:.3f} {parts[name] / (sum(parts.values()) or 1):4.0%}"
