"""`TextTower`: turns descriptions into vectors that an image's features can be compared with."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.models.loading import load_text_tower
from infer_cli.models.parts import LOGIT_BIAS, LOGIT_SCALE, TEXT_LENGTH
from infer_cli.models.tokenizing import Tokenizer, read_tokenizer, tokenizer_files
from infer_cli.support import cache
from infer_cli.support.arrays import Array, unit_length
from infer_cli.support.cpus import usable_cpus
from infer_cli.support.notes import note

TEMPLATES = ("a photo of a {}.", "{}")
"""Each description is put into these, and their vectors are averaged."""

_BATCH = 4
_MANY_TEXTS = 200
_LONGEST_QUOTE = 60


class UnreadableText(Error):
    """A description is too long for the model, or has nothing that its vocabulary holds."""


class TextTower:
    """The text half of an image-text model. A logit is `scale * cosine + bias`."""

    def __init__(self, backbone: Graph) -> None:
        self._graph = graph = load_text_tower(backbone)
        assert backbone.place
        folder = backbone.place.folder
        self.files = tokenizer_files(graph.name, folder.nearest_with_config() or folder)
        metadata = graph.summary["metadata"]
        self._length = int(metadata[TEXT_LENGTH])
        self.scale = math.exp(float(metadata[LOGIT_SCALE]))
        self.bias = float(metadata[LOGIT_BIAS]) if LOGIT_BIAS in metadata else None
        """None for CLIP, whose logits mean something only beside each other."""

    def vectors(self, descriptions: Sequence[str]) -> Array:
        """Return a row of unit length for each description. Each list is computed only once."""
        texts = json.dumps([TEMPLATES, [*descriptions]])
        key = cache.key(self._graph.digest, *map(cache.file_digest, self.files), texts)
        if entry := cache.find(key):
            return np.asarray(np.load(entry / "vectors.npy"))
        vectors = self._compute(descriptions)
        cache.store(key, lambda folder: np.save(folder / "vectors.npy", vectors))
        return vectors

    def _compute(self, descriptions: Sequence[str]) -> Array:
        ids = np.array([self._ids(text, form) for text in descriptions for form in TEMPLATES])
        if len(ids) > _MANY_TEXTS:
            note(f"reading {len(descriptions):,} descriptions; the result is cached")
        batches = [[ids[start : start + _BATCH]] for start in range(0, len(ids), _BATCH)]
        streams = min(usable_cpus(), len(batches))
        # Always on the CPU in fp32, so that the classes are the same for every device.
        with (
            Model.build(self._graph, Context("cpu"), streams=streams) as model,
            ThreadPoolExecutor(streams) as pool,
        ):
            rows = np.concatenate([outputs[0] for outputs in pool.map(model.predict, batches)])
        return unit_length(unit_length(rows).reshape(len(descriptions), len(TEMPLATES), -1).mean(1))

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return read_tokenizer(self.files)

    def _ids(self, description: str, template: str) -> list[int]:
        """Tokenise, and pad to the full length, as SigLIP was trained."""
        tokenizer, name = self._tokenizer, self._graph.name
        description = " ".join(description.replace("_", " ").split())
        cut = description[:_LONGEST_QUOTE] + ("..." if description[_LONGEST_QUOTE:] else "")
        alone, ids = tokenizer.encode(description), tokenizer.encode(template.format(description))
        if tokenizer.unknown in alone or alone == tokenizer.encode(""):
            hint = "describe it in English, under any name, with --classes-file"
            raise UnreadableText(f"{name} has no words for {cut!r}", hint=hint)
        if len(ids) > (most := self._length):
            message = f"{cut!r} is too long: it takes {len(ids)} tokens, and {name} reads {most}"
            raise UnreadableText(message, hint="shorten it, or split it into several descriptions")
        return ids + [tokenizer.padding] * (most - len(ids))
