"""`teach`, from start to finish. docs/formats.md gives the keys of its summary."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from infer_cli.errors import Error, ModelError
from infer_cli.formats.edits import CosineLayer
from infer_cli.jobs.classifier import Classifier
from infer_cli.jobs.destinations import check_destinations, refuse_to_overwrite
from infer_cli.models.parts import NoTextTower
from infer_cli.sources.selection import Selection
from infer_cli.sources.source import Source
from infer_cli.spec import export
from infer_cli.spec.backbone import with_classes
from infer_cli.spec.categories.text_tower import TextTower, UnreadableText
from infer_cli.spec.labels import Labels
from infer_cli.support.arrays import Array, unit_length
from infer_cli.support.cpus import usable_cpus
from infer_cli.support.notes import note
from infer_cli.teaching import findings
from infer_cli.teaching.examples import Examples, find_examples
from infer_cli.teaching.features import Features, RunJob, features_of
from infer_cli.teaching.fitting import fit


def teach(
    paths: Sequence[str],
    output: Path,
    truth: Path | None,
    selection: Selection,
    backbone: Classifier,
    run_job: RunJob,
) -> dict[str, Any]:
    """Write a classifier for the examples under `paths`, and return the summary."""
    if output.suffix.lower() != ".onnx":
        raise Error(f"the output {output} does not end in .onnx", hint="a backbone goes in -m")
    check_destinations([output], [])  # Before the backbone, which may have to be downloaded.
    examples = find_examples(paths, truth, selection, backbone.model_options.encoding)
    spec = backbone.spec
    for path in (output, export.weights_path(output)):
        refuse_to_overwrite(path, [*spec.files, *backbone.model_options.files, truth or ""])

    found = features_of([*examples.classes, *examples.failed_listings], backbone, run_job)
    backbone.close()  # To make room for the rest.
    copies = _grouped_by_content(examples, found)
    classes = np.array([examples.classes[same[0]] for same in copies], int)
    if empty := set(range(len(examples.names))).difference(classes.tolist()):
        name = examples.names[min(empty)]
        raise Error(f"the class {name!r} is empty: none of its examples can be read")
    features = _stacked([found.vectors[found.content_of[same[0]]] for same in copies], backbone)
    found.vectors.clear()
    features = unit_length(features)

    names = _name_layer(backbone, examples.names)
    with threadpool_limits(backbone.context.threads or usable_cpus(), "blas"):
        fitted = fit(features, classes, names)
    layer = CosineLayer(fitted.weights, fitted.bias)
    taught = with_classes(spec, Labels(examples.names, "the examples"), layer)
    export.save(taught, output)
    return {
        "model": spec.graph.name,
        "output": str(output),
        "examples": len(copies),
        "copies": len(found.content_of) - len(copies),
        "embedded": found.computed,
        "failed": len(found.errors),
        "failures": [{"path": s.name, "error": error} for s, error in found.errors.items()],
        "name_weight": None if names is None else fitted.name_weight,
        **findings.summary(examples.names, classes, copies, fitted.held_out),
    }


def _grouped_by_content(examples: Examples, found: Features) -> list[list[Source]]:
    """List each class's different pictures, each with its copies, which would flatter the accuracy.

    The order is that of the contents, so that renaming a file changes nothing.
    """
    groups: dict[tuple[str, int], list[Source]] = {}
    first_with: dict[str, Source] = {}
    for source, content in found.content_of.items():
        groups.setdefault((content, examples.classes[source]), []).append(source)
        first = first_with.setdefault(content, source)
        if examples.classes[first] != examples.classes[source]:
            note(f"{first.name} and {source.name} are the same picture, but in different classes")
    return [groups[key] for key in sorted(groups)]


def _stacked(vectors: list[Array], backbone: Classifier) -> Array:
    if len({*map(len, vectors)}) > 1:
        message = f"the features of {backbone.spec.graph.name} differ in length from image to image"
        raise ModelError(message, hint="choose a recipe that gives every image one size")
    return np.stack(vectors)


def _name_layer(backbone: Classifier, names: list[str]) -> Array | None:
    """Return the layer that classifies by the names alone, if the backbone can read them."""
    try:
        tower = TextTower(backbone.model_options.graph)
        return tower.scale * tower.vectors(names)
    except NoTextTower:
        return None
    except (UnreadableText, ModelError) as error:
        note(f"the class names are not used: {error}")
        return None
