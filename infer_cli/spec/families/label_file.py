"""A label file beside the model."""

from infer_cli.spec.families.bundle import ModelBundle
from infer_cli.spec.labels import Labels
from infer_cli.spec.labels.files import read_labels

ORIGIN = "the label file beside the model"

_USUAL_NAMES = (
    *("labels", "label", "labels_map", "label_list", "labelmap", "label_map", "classes"),
    *("class_names", "class_labels", "class_indices", "synset", "synset_words"),
    *("LOC_synset_mapping", "imagenet_classes", "imagenet_labels", "imagenet_class_index"),
    *("ImageNetLabels", "imagenet1000_clsidx_to_labels", "imagenet1k_label_list"),
)
_ENDINGS = ("txt", "json", "csv", "tsv", "yaml", "yml", "names")


def labels(model: ModelBundle) -> Labels | None:
    stems = [f"{model.stem}{joint}{word}" for word in ("labels", "classes") for joint in "._-"]
    names = [f"{stem}.{ending}" for stem in stems for ending in _ENDINGS]
    names += [f"{model.stem}.{ending}" for ending in ("labels", "names", "txt")]
    names += [f"{stem}.{ending}" for stem in _USUAL_NAMES for ending in _ENDINGS]
    path = next(model.beside(*names), None)
    return read_labels(path, model.encoding) if path else None
