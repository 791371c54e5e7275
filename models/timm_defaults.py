"""What timm knows of the architectures that are built in, for weights that have no config.

tests/generators/timm_defaults.py writes the table, timm_defaults.csv. An architecture has a row for
each way in which its pretrained weights are preprocessed, and the first is timm's default.
"""

import csv
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from infer_cli.errors import ModelError
from infer_cli.models.configs import TIMM_DEFAULTS, USUAL_PREPROCESSING
from infer_cli.models.state_dicts import Ends, Misfit, T, renamed

_PREPROCESSING = ("input_size", "crop_pct", "crop_mode", "interpolation", "mean", "std")


class Defaults(NamedTuple):
    """One row of the table."""

    architecture: str
    tags: Sequence[str]  # Of the pretrained weights that are preprocessed like this.
    ends: Ends
    backbone_size: int
    preprocessing: dict[str, Any]  # Under the keys of timm's `pretrained_cfg`.


def usual_metadata(arch: str, settings: Mapping[str, Any]) -> dict[str, str]:
    """Make the metadata from which the recipe is guessed. `settings` is a `pretrained_cfg`."""
    kept = {key: settings[key] for key in _PREPROCESSING if key in settings}
    return {USUAL_PREPROCESSING: json.dumps({"architecture": arch, "pretrained_cfg": kept})}


def backbone_size(weights: Mapping[str, T], ends: Ends) -> int:
    """Count the weights of the layers, leaving out what depends on the classes or the images."""
    stem, heads = f"{ends.stem}.weight", [f"{head}.weight" for head in ends.heads]
    layers = (name for name in weights if name.endswith(".weight") and name not in (stem, *heads))
    filters, _channels, *kernel = (*weights[stem].shape, 1, 1)
    return filters * math.prod(kernel) + sum(math.prod(weights[name].shape) for name in layers)


def defaults_of(arch: str) -> Defaults | None:
    """Look up a name such as `resnet18`, or one with a tag such as `resnet18.tv_in1k`."""
    name, dot, tag = arch.partition(".")
    rows = (row for row in table() if row.architecture == name)
    return next((row for row in rows if not dot or tag in row.tags), None)


def misfit_error(name: str, arch: str, misfit: Misfit, weights: Mapping[str, T]) -> ModelError:
    """Make the error for weights that do not fit `--arch`, naming those that they might fit."""
    hint = "give the name that the network was created with, in timm or in torchvision"
    if others := [other for other in architectures_fitting(weights) if other != arch]:
        hint = f"they have the size of {' or '.join(others[:3])}: try --arch {others[0]}"
    message = f"the weights of {name} do not fit --arch {arch}: {misfit}"
    return ModelError(message, hint=misfit.hint or hint)


def architectures_fitting(weights: Mapping[str, T]) -> list[str]:
    """List the architectures whose size these weights have, the shortest names first."""
    sizes = {}
    for ends in {row.ends for row in table()}:
        with suppress(Misfit):
            sizes[ends] = backbone_size(renamed(weights, ends)[0], ends)
    names = {row.architecture for row in table() if sizes.get(row.ends) == row.backbone_size}
    return sorted(names, key=lambda name: (len(name), name))


@cache
def table() -> list[Defaults]:
    with open(TIMM_DEFAULTS, newline="") as file:
        return [_parse(row) for row in csv.DictReader(file)]


def _parse(row: dict[str, str]) -> Defaults:
    preprocessing = {
        "input_size": [3, int(row["height"]), int(row["width"])],
        "crop_pct": float(row["crop_pct"]),
        **{key: row[key] for key in ("crop_mode", "interpolation")},
        **{key: [*map(float, row[key].split())] for key in ("mean", "std")},
    }
    ends, size = Ends(row["stem"], (*row["heads"].split(),)), int(row["backbone_size"])
    return Defaults(row["architecture"], row["tags"].split(), ends, size, preprocessing)
