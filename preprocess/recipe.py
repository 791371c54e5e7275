"""Recipes: a chain of transforms, where it came from, and its TOML form."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from infer_cli.errors import Error, suggest
from infer_cli.preprocess.checks import as_size
from infer_cli.preprocess.decode import Decode
from infer_cli.preprocess.geometry import CenterCrop, Crop, Pad, PadTo, Resize
from infer_cli.preprocess.values import (
    HWC2CHW,
    ConvertColor,
    Normalize,
    Quantize,
    Rescale,
    TypeCast,
)
from infer_cli.support import notes
from infer_cli.support.arrays import Array
from infer_cli.support.text import decode as decode_text
from infer_cli.support.text import read_file, tidied

FORMAT_VERSION = 1

GeometricTransform = Resize | CenterCrop | Crop | Pad | PadTo
ValueTransform = Rescale | Normalize | Quantize | TypeCast
Transform = Decode | GeometricTransform | ConvertColor | ValueTransform | HWC2CHW

STEPS: dict[str, type[Transform]] = {
    "decode": Decode,
    "resize": Resize,
    "center_crop": CenterCrop,
    "crop": Crop,
    "pad": Pad,
    "pad_to": PadTo,
    "convert_color": ConvertColor,
    "rescale": Rescale,
    "normalize": Normalize,
    "quantize": Quantize,
    "type_cast": TypeCast,
    "hwc2chw": HWC2CHW,
}
_NAMES = {kind: name for name, kind in STEPS.items()}
_RUN_LIMITS = ("max_pixels", "max_bytes")  # These belong to a run, not to a model.


@dataclass(frozen=True)
class Recipe:
    """How to turn a file into a model's input. `origin` tells the user where this came from."""

    decode: Decode
    steps: tuple[Transform, ...]
    origin: str
    guessed: bool = False

    def with_decode(self, **settings: Any) -> "Recipe":
        """Override those settings of the decoder that are not None."""
        overrides = {name: value for name, value in settings.items() if value is not None}
        return replace(self, decode=replace(self.decode, **overrides))

    @classmethod
    def from_tables(cls, tables: Sequence[object], origin: str) -> "Recipe":
        """Make a recipe from its [[step]] tables."""
        steps = [_parse_step(number, table) for number, table in enumerate(tables, 1)]
        decode = steps[0] if isinstance(steps[0], Decode) else Decode()
        steps = [step for step in steps if step is not decode]
        if any(isinstance(step, Decode) for step in steps):
            raise Error("decode can only be the first step")
        return cls(decode, tuple(steps), origin)

    @property
    def is_uniform(self) -> bool:
        """Whether every image comes out in one size."""
        resizes = (step for step in self.steps if isinstance(step, Resize))
        stretches = any(step.fit == "auto" and not isinstance(step.size, int) for step in resizes)
        return stretches or any(isinstance(step, CenterCrop | Crop | PadTo) for step in self.steps)

    def trial_sample(self) -> Array:
        """Run the steps on a black picture, to see the shape and type that they give."""
        sizes = [as_size(s.size) for s in self.steps if isinstance(s, Resize | CenterCrop | Crop)]
        padded = [min(as_size(s.size)) for s in self.steps if isinstance(s, PadTo)]
        side = max((max(size) for size in sizes), default=min([224, *padded]))
        side += sum(max(step.top, step.left) for step in self.steps if isinstance(step, Crop))
        pixels: Array = np.zeros((side, side, 3), np.uint8)
        for step in self.steps:
            pixels = step(pixels)
        return pixels

    def preview(self, sample: Array) -> Image.Image:
        """Turn a sample back into a picture, by undoing the steps that changed values or layout."""
        values = sample.astype(np.float64)
        for step in reversed(self.steps):
            match step:
                case HWC2CHW():
                    values = values.transpose(1, 2, 0)
                case Normalize(mean, std):
                    values = values * np.array(std) + np.array(mean)
                case Rescale(rescale, shift):
                    values = (values - shift) / (rescale or 1)
                case Quantize(scale, zero_point):
                    values = (values - zero_point) * scale
                case ConvertColor(to) if to != "gray":
                    values = values[:, :, 2::-1] if to.startswith("bgr") else values[:, :, :3]
        pixels = np.rint(values).clip(0, 255).astype(np.uint8)
        return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)

    def tables(self) -> list[dict[str, Any]]:
        """Return each step, the decoder first, as its [[step]] table. Unset keys are left out."""
        return [
            {"op": _NAMES[type(step)]}
            | {key: value for key in _keys(type(step)) if (value := getattr(step, key)) is not None}
            for step in (self.decode, *self.steps)
        ]

    def to_toml(self) -> str:
        lines = [f"format_version = {FORMAT_VERSION}"]
        for table in self.tables():
            # These numbers, booleans, lists and ASCII words are spelt alike in JSON and TOML.
            lines += ["", "[[step]]", *(f"{k} = {json.dumps(v)}" for k, v in table.items())]
        return "\n".join(lines) + "\n"


def read_recipe(path: str | os.PathLike[str]) -> Recipe:
    with notes.collecting():  # Only comments can be other than ASCII, so a guess needs no note.
        content = decode_text(read_file(Path(path), "recipe"), Path(path), None)
    return from_toml(tidied(content), os.fspath(path))


def from_toml(text: str, origin: str) -> Recipe:
    import tomllib

    try:
        document = tomllib.loads(text)
        _check_keys(document, ["format_version", "step"])
        if (version := document.get("format_version", 1)) != FORMAT_VERSION:
            message = f"its format_version is {version!r}, and this release reads {FORMAT_VERSION}"
            is_quoted = isinstance(version, str)
            raise Error(message, hint="drop the quotes" if is_quoted else "upgrade infer-cli")
        tables = document.get("step")
        if not isinstance(tables, list) or not tables:
            remedy = "infer-cli inspect MODEL prints one to start from"
            raise Error("it has no [[step]]", hint=remedy)
        return Recipe.from_tables(tables, origin)
    except (Error, tomllib.TOMLDecodeError) as error:
        hint = error.hint if isinstance(error, Error) else None
        raise Error(f"the recipe in {origin} is invalid: {error}", hint=hint) from None


def _keys(kind: type[Transform]) -> list[str]:
    return [field.name for field in fields(kind) if field.name not in _RUN_LIMITS]


def _check_keys(table: Mapping[str, Any], known: list[str]) -> None:
    for key in table:
        if key not in known:
            raise Error(f"unknown key {key!r}", hint=suggest(key, known))


def _parse_step(number: int, table: object) -> Transform:
    try:
        if not isinstance(table, dict) or not isinstance(op := table.get("op"), str):
            raise Error("it needs an op", hint=f"write op = one of {', '.join(STEPS)}")
        if op not in STEPS:
            raise Error(f"unknown op {op!r}", hint=suggest(op, STEPS))
        kind = STEPS[op]
        _check_keys(table, ["op", *_keys(kind)])
        for field in fields(kind):
            if field.default is MISSING and field.name not in table:
                raise Error(f"{op} needs {field.name}")
        return kind(**{key: value for key, value in table.items() if key != "op"})
    except Error as error:
        raise Error(f"step {number}: {error}", hint=error.hint) from None
