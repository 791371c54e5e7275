"""Getting each example's features, from the cache or from the backbone."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from infer_cli.devices.context import Context
from infer_cli.errors import ImageError
from infer_cli.jobs.classifier import Classifier
from infer_cli.jobs.job import Job, Results
from infer_cli.runners.runner import RunOptions
from infer_cli.sources.fetched import ahead
from infer_cli.sources.source import BytesSource, FailedSource, Source
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.results import EmbeddingResult
from infer_cli.support import cache
from infer_cli.support.arrays import Array
from infer_cli.teaching.embedding_cache import EmbeddingCache

RunJob = Callable[[Job], Results]


@dataclass
class Features:
    """Files with the same content share one vector."""

    content_of: dict[Source, str] = field(default_factory=dict)  # For those that could be read.
    vectors: dict[str, Array] = field(default_factory=dict)
    errors: dict[Source, str] = field(default_factory=dict)
    computed: int = 0  # How many vectors were not in the cache.


def backbone_for(model: ModelOptions, run: RunOptions, context: Context) -> Classifier:
    """Make a classifier that answers with features. It loads nothing until it is needed."""
    return Classifier.from_options(replace(model, as_backbone=True), run, context)


def features_of(sources: Sequence[Source], backbone: Classifier, run_job: RunJob) -> Features:
    spec, context, found = backbone.spec, backbone.context, Features()
    max_bytes = spec.recipe.decode.max_bytes
    settings = [spec.recipe.tables(), context.precision, [*map(str, context.devices)]]
    key = cache.key(spec.graph.digest, "features", json.dumps(settings))
    with closing(EmbeddingCache(None if spec.graph.secret else key)) as stored:
        contents = dict(filter(None, ahead(sources, partial(_content, max_bytes=max_bytes))))
        wanted: list[Source] = []
        for source, content in contents.items():
            if isinstance(content, ImageError):
                wanted.append(FailedSource(source, content))  # So it is reported as any other.
            elif (vector := stored.get(content)) is None:
                wanted.append(source)
            else:
                found.vectors[content] = vector

        for source, result in run_job(Job(backbone, wanted)) if wanted else ():
            if not isinstance(result, EmbeddingResult) or result.embedding is None:
                found.errors[source] = str(result.error)
                continue
            found.vectors[content := str(contents[source])] = result.embedding
            found.computed += 1
            # A file may have changed while it was read. Anything else would be costly to check.
            if source.reading != "direct" or _content(source, max_bytes) == content:
                stored.add(content, result.embedding)
    found.content_of = {s: str(c) for s, c in contents.items() if s not in found.errors}
    return found


def _content(source: Source, max_bytes: int) -> str | ImageError:
    """Return the hash of a source's bytes, or why there are none."""
    if not source.can_be_read_twice() and source.exists():
        return ImageError("it is not a file that can be read twice", "unreadable")
    loaded = source.loaded(max_bytes)
    if isinstance(loaded, FailedSource):
        return ImageError(str(loaded.error), loaded.error.kind)
    assert isinstance(loaded, BytesSource)
    return cache.digest(loaded.data)
