"""`ModelOptions`: which model to use, and what to override of its own way to classify."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infer_cli.errors import Error
from infer_cli.models import DEFAULT_BACKBONE, DEFAULT_MODEL
from infer_cli.support.notes import set_up_logging
from infer_cli.support.text import read_file

if TYPE_CHECKING:
    from infer_cli.formats.graph import Graph

EVERYDAY = "everyday"  # The built-in value of `groups`.


@dataclass(frozen=True)
class ModelOptions:
    """Each field is the option of that name. None leaves the choice to the model."""

    model: "str | os.PathLike[str] | Graph | None" = None
    key_file: Path | None = None
    recipe: str | os.PathLike[str] | None = None
    exact: bool = False
    background: Sequence[int] | None = None
    max_pixels: int | None = None
    max_bytes: int | None = None
    labels: str | os.PathLike[str] | Sequence[str] | None = None
    label_offset: int | None = None
    scores: str = "auto"
    output_name: str | None = None
    encoding: str | None = None
    arch: str | None = None
    classes: str | Sequence[str] | Mapping[str, Sequence[str]] | None = None
    classes_file: str | os.PathLike[str] | None = None
    groups: str | os.PathLike[str] | Mapping[str, Sequence[str | int]] | None = None
    threshold: float | None = None
    as_backbone: bool | None = None
    """Whether the model is to give features, and not classes."""
    first_run: Mapping[str, Any] | None = None
    """The settings of a job that an earlier release began. Its guesses win over today's."""

    def __post_init__(self) -> None:
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            hint = "give one of Python's names, such as cp1252, cp1251, gbk or shift_jis"
            raise Error(f"unknown encoding {self.encoding!r}", hint=hint) from None
        if self.classes is not None and self.classes_file is not None:
            raise Error("give --classes or --classes-file, not both")
        for name in ("labels", "label_offset", "output_name") if self.has_words else ():
            if getattr(self, name) is not None:
                raise Error(f"--{name.replace('_', '-')} cannot go with classes given in words")
        if self.has_words and self.scores != "auto":
            raise Error("--scores cannot go with classes given in words")

    @property
    def has_words(self) -> bool:
        return self.classes is not None or self.classes_file is not None

    @property
    def needs_features(self) -> bool:
        return self.has_words or bool(self.as_backbone)

    @property
    def model_or_default(self) -> "str | os.PathLike[str] | Graph":
        if self.model is not None:
            return self.model
        return DEFAULT_BACKBONE if self.needs_features else DEFAULT_MODEL

    def allowing_no_head(self) -> "ModelOptions":
        """Return the options for the same model, under which it loads even if it is a backbone."""
        return replace(self, model=self.model_or_default, as_backbone=True)

    @cached_property
    def key(self) -> bytes | None:
        return read_file(self.key_file, "key file") if self.key_file else None

    @cached_property
    def graph(self) -> "Graph":
        """The model, which is loaded on first use."""
        from infer_cli.formats.graph import Graph
        from infer_cli.models.loading import load, load_backbone, needs_no_arch

        set_up_logging()  # The libraries that come with a model may log.
        if not isinstance(model := self.model_or_default, Graph):
            read = load_backbone if self.needs_features else load
            return read(model, key=self.key, arch=self.arch)
        if self.arch not in (None, model.arch):
            raise needs_no_arch(model.name, "it is loaded already")
        return model

    @property
    def files(self) -> list[Path]:
        """The files that these options name, other than the model's."""
        values = (self.key_file, self.labels, self.recipe, self.classes_file, self.groups)
        return [Path(value) for value in values if isinstance(value, str | os.PathLike)]
