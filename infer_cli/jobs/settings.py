"""The settings in a state file, which a resumed run has to share with the first."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from infer_cli.runners.runner import SpecInfo
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.results import Result

Settings = dict[str, Any]

_TOO_LONG_TO_SHOW = {
    "model": "another model (or --arch, --classes, --groups)",
    "recipe": "another recipe (or --exact, --background)",
    "labels": "other labels",
}


def settings_of(info: SpecInfo, **options: object) -> Settings:
    """Return the settings as they will be read back from JSON."""
    from infer_cli.support.cache import digest

    settings: Settings = {
        "model": info.model,
        "recipe": info.recipe,
        "labels": digest(json.dumps(info.labels)),
        "scores": info.scores,
        "output_name": info.output_name,
    }
    if info.threshold is not None:
        settings["threshold"] = info.threshold
    return dict(json.loads(json.dumps(settings | options)))


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        _TOO_LONG_TO_SHOW.get(name, f"--{name.replace('_', '-')} was {old}, and is {now.get(name)}")
        for name, old in {"threshold": None, **before}.items()
        if now.get(name) != old
    ]


def are_same_labels_read_better(
    results: Iterable[Result], labels: Sequence[str], options: ModelOptions
) -> bool:
    """Whether an earlier release's labels can differ from these only by its own fault.

    The state holds just their hash, so a file that the user names is judged by the labels in the
    results. Each may have been garbled, or have kept or lost a part of its line.
    """
    if options.labels is None:
        return True
    recorded = {(p.index, p.label) for result in results for p in result.top}
    pairs = [(old, labels[index]) for index, old in recorded if index < len(labels)]
    return all(old in new or new in old or not old.isascii() for old, new in pairs)
