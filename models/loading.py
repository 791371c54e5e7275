"""`load`: from what a user names to a Graph."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from infer_cli.errors import ModelError
from infer_cli.formats.caching import Conversion, ModelFiles, converted_graph
from infer_cli.formats.external_data import MissingWeights
from infer_cli.formats.folders import MODEL_CONFIG, LocalFolder, ModelPlace
from infer_cli.formats.graph import Graph
from infer_cli.formats.mindir.split import variables_folder
from infer_cli.formats.table import SUFFIXES, detect, load_file
from infer_cli.models import DEFAULT_MODEL
from infer_cli.models.configs import ARCH_HINT, TIMM_DEFAULTS, is_a_librarys_config
from infer_cli.models.folder_contents import CONFIG_FILES
from infer_cli.models.locating import open_model
from infer_cli.models.parts import IMAGE_TEXT_TYPES, NoHead, NoTextTower, Part
from infer_cli.models.torch_files import HUB_PICKLES, PICKLE_SUFFIXES, is_pickled
from infer_cli.support import cache

_SAVED_WITH_CONFIG = re.compile(r"(pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)")

_ReadCheckpoint = Callable[[str, ModelPlace], Graph]


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    key: bytes | None = None,
    arch: str | None = None,
) -> Graph:
    """Load a model file, a model folder, a named model, or `hf:ORG/REPO[/FILE]`.

    `key` opens an encrypted MindIR export. `arch` names the architecture of weights that have no
    config, as timm or torchvision does.
    """
    return _load(model, key, arch, _load_checkpoint)


def load_backbone(model: str | os.PathLike[str], *, key: bytes | None, arch: str | None) -> Graph:
    """Load as `load` does, but take a checkpoint that has no classifier too."""
    return _load(model, key, arch, _load_classifier_or_backbone)


def load_text_tower(backbone: Graph) -> Graph:
    """Load the other half of an image-text model, which turns token ids into an embedding."""
    config = json.loads(backbone.documents.get(MODEL_CONFIG, "{}"))
    is_pair = backbone.is_backbone and config.get("model_type") in IMAGE_TEXT_TYPES
    if not (is_pair and backbone.place):
        message = f"{backbone.name} has no text tower, so it cannot classify by words"
        hint = "leave out -m, or name a whole SigLIP or CLIP checkpoint; --labels renames classes"
        raise NoTextTower(message, hint=hint)
    return _load_checkpoint(backbone.name, backbone.place, "text")


def _load(model: object, key: bytes | None, arch: str | None, read: _ReadCheckpoint) -> Graph:
    if not isinstance(model, str | os.PathLike):
        raise ModelError(f"a model is given by its name or path, not as {type(model).__name__}")
    if arch is not None and not (isinstance(arch, str) and arch):
        raise ModelError(f"an architecture is given by a name such as resnet18, not as {arch!r}")
    name = os.fspath(model)
    try:
        return open_model(name, partial(_load_from, name, key, arch, read))
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or name}: {error.strerror}") from error


def _load_from(
    name: str, key: bytes | None, arch: str | None, read: _ReadCheckpoint, place: ModelPlace
) -> Graph:
    if place.is_checkpoint or _holds_pickles(place, arch):
        graph = _load_bare_weights(name, place, arch) if arch else read(name, place)
    elif arch:
        if not place.names[0].lower().endswith(SUFFIXES):
            detect(place.folder.fetch(place.names)[0])  # What cannot be run has a better error.
        raise needs_no_arch(name, "it holds its own graph")
    else:
        graph = _load_graph(name, place, key)
    return replace(graph, place=place)


def _holds_pickles(place: ModelPlace, arch: str | None) -> bool:
    """Judge a file on disk by its content, and one on the hub by its name where that can tell."""
    folder, (main, *_) = place
    if HUB_PICKLES.fullmatch(main):
        return True
    if not isinstance(folder, LocalFolder):
        if main.lower().endswith(SUFFIXES):
            return False
        # MindSpore's checkpoints end in .ckpt too.
        if main.lower().endswith(PICKLE_SUFFIXES) and (arch or not main.lower().endswith(".ckpt")):
            return True
    return is_pickled(folder.fetch([main])[0])


def _load_graph(name: str, place: ModelPlace, key: bytes | None) -> Graph:
    """Load a graph file, with any files of weights that it turns out to name."""
    folder, (main,) = place
    variables = variables_folder(main)  # Early MindIR exports do not name the files in this.
    names = [main, *(f"{variables}/{file}" for file in folder.child(variables).file_names())]
    try:
        return load_file(name, folder.fetch(names)[0], key)
    except MissingWeights as error:
        names += filter(folder.has, error.locations)
    return load_file(name, folder.fetch(names)[0], key)


def _load_classifier_or_backbone(name: str, place: ModelPlace) -> Graph:
    return _load_checkpoint(name, place, "classifier", "backbone")


def _load_checkpoint(
    name: str, place: ModelPlace, part: Part = "classifier", without_head: Part | None = None
) -> Graph:
    """Load one part of a checkpoint. `without_head` is the part to take if it has no head."""
    folder, weights = place
    # A config from a folder above gives the network. Its labels and recipe count for less than
    # those beside the weights, so they are not among the graph's own documents.
    own_configs = [*filter(folder.has, CONFIG_FILES)]
    if not (described := folder.nearest_with_config()):
        raise ModelError(f"{name} holds weights without their network", hint=ARCH_HINT)

    def convert(part: Part) -> Conversion:
        from infer_cli.models.converting import from_config

        return from_config(name, place, described, part)

    def read_configs() -> dict[str, str]:
        paths = folder.fetch(own_configs)
        return {path.name: path.read_text("utf-8-sig", errors="replace") for path in paths}

    files = ModelFiles()
    content = folder.content_id(weights)
    if content is None:
        inherited = [] if described == folder else described.fetch([MODEL_CONFIG])
        content = files.add([*folder.fetch([*weights, *own_configs]), *inherited])
    # What a cache holds of a commit can grow, and the conversion is then made again.
    key = cache.digest(content, *own_configs)

    def converted(part: Part) -> Graph:
        variant = [] if part == "classifier" else [part]
        conversion = partial(convert, part)
        graph = converted_graph(name, "checkpoint", files, key + part, conversion, read_configs)
        digest = cache.digest(content, *variant)
        return replace(graph, digest=digest, is_backbone=part == "backbone")

    if not without_head:
        return converted(part)
    if not cache.recall(has_no_head := cache.key(key, "has no head")):
        try:
            return converted(part)
        except NoHead:
            cache.remember(has_no_head, True)  # Finding out may take as long as converting.
    return converted(without_head)


def _load_bare_weights(name: str, place: ModelPlace, arch: str) -> Graph:
    folder, weights = place
    # Weights of any other name may have been fine-tuned from the checkpoint that lies beside them.
    has_config = _SAVED_WITH_CONFIG.fullmatch(weights[0]) and folder.has(MODEL_CONFIG)
    if has_config and is_a_librarys_config(folder.fetch([MODEL_CONFIG])[0]):
        raise needs_no_arch(name, "its config.json names its network")

    def convert() -> Conversion:
        from infer_cli.models.converting import from_arch

        return from_arch(name, place, arch)

    files = ModelFiles()
    content = folder.content_id(weights) or files.add(folder.fetch(weights))
    digest = cache.digest(content, "arch", arch)
    key = cache.digest(digest, cache.file_digest(TIMM_DEFAULTS))
    # An empty document hides any config.json nearby, which is not about these weights.
    graph = converted_graph(name, "checkpoint", files, key, convert, lambda: {MODEL_CONFIG: "{}"})
    return replace(graph, digest=digest, arch=arch)


def needs_no_arch(name: str, reason: str) -> ModelError:
    message = f"--arch is for weights without a config, and {name} needs none: {reason}"
    return ModelError(message, hint="leave out --arch, or name the file of weights with -m")
