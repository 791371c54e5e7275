"""Turning a checkpoint into ONNX: built here if its architecture is built in, or else exported."""

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import save_file

from infer_cli.errors import ModelError, install_hint
from infer_cli.formats import onnx_file
from infer_cli.formats.caching import Conversion
from infer_cli.formats.external_data import LARGEST_SINGLE_FILE
from infer_cli.formats.folders import MODEL_CONFIG, Folder, ModelPlace
from infer_cli.models import timm_defaults
from infer_cli.models.build import build
from infer_cli.models.configs import ARCH_HINT, architecture_of, library_of, read_config
from infer_cli.models.exporting import launching
from infer_cli.models.folder_contents import PROCESSOR_CONFIG
from infer_cli.models.layers import UnsupportedArchitecture
from infer_cli.models.parts import NoHead, Part
from infer_cli.models.state_dicts import Misfit, OtherNames, note_choice, renamed
from infer_cli.models.torch_files import is_pickled
from infer_cli.models.weights import read_weights
from infer_cli.support.notes import note

Safetensors = Callable[[], list[Path]]  # It downloads or unpickles the weights when first called.


def from_config(name: str, place: ModelPlace, described: Folder, part: Part) -> Conversion:
    """Convert a checkpoint whose network is named by the config.json in the folder `described`."""
    (config_file,) = described.fetch([MODEL_CONFIG])
    config = read_config(config_file)
    if not (architecture := architecture_of(config)):
        message = f"{name} holds weights without their network, which {config_file} does not name"
        raise ModelError(message, hint=ARCH_HINT)

    def export(reason: Exception, weights: Safetensors, target: Path) -> None:
        if part == "text":
            raise ModelError(f"cannot build the text tower of {name}: {reason}")
        _refuse_unexportable(name, config, needs_head=part == "classifier")
        library = library_of(config)
        _require(task := launching.EXPORT[library], f"cannot build {name} ({architecture})", reason)
        files: dict[str, str | None] = {"config_file": os.path.abspath(config_file)}
        if library == "transformers":
            folders = [f for f in (place.folder, described) if f.has(PROCESSOR_CONFIG)]
            paths = folders[0].fetch([PROCESSOR_CONFIG]) if folders else []
            files["processor_file"] = os.path.abspath(paths[0]) if paths else None
        _export(task, name, weights, target, part=part, **files)

    def build_or_export(weights: Safetensors, target: Path) -> None:
        try:
            return build(name, config, weights, part=part).save(target)
        except UnsupportedArchitecture as error:
            reason = error.with_traceback(None)  # The traceback would keep the weights in memory.
        return export(reason, weights, target)

    if not place.is_checkpoint:
        return _DiskConversion(name, place, build_or_export)
    try:
        return build(name, config, partial(place.folder.fetch, place.names), part=part)
    except UnsupportedArchitecture as error:
        return _DiskConversion(name, place, partial(export, error.with_traceback(None)))


def from_arch(name: str, place: ModelPlace, arch: str) -> Conversion:
    """Convert weights that have no config, given the name of their architecture."""

    def build_or_export(weights: Safetensors, target: Path) -> None:
        try:
            return _build_bare(name, arch, weights, target)
        except UnsupportedArchitecture as error:
            reason = error.with_traceback(None)
        _require(launching.EXPORT_BARE, f"cannot build {name} as {arch}", reason, _respelt(arch))
        return _export(launching.EXPORT_BARE, name, weights, target, arch=arch)

    return _DiskConversion(name, place, build_or_export)


@dataclass(frozen=True)
class _DiskConversion:
    """A conversion that needs a folder to work in. `write` saves the graph at the path it gets."""

    name: str
    place: ModelPlace
    write: Callable[[Safetensors, Path], None]

    def save(self, path: Path) -> None:
        # Inside the cache's unfinished entry, which the cache removes if this process is killed.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            self.write(cache(partial(self._safetensors, Path(scratch))), path)

    def serialized(self) -> bytes:
        hint = "set INFER_CLI_CACHE to a writable folder"
        try:
            with tempfile.TemporaryDirectory() as folder:
                self.save(path := Path(folder, "model.onnx"))
                if sum(file.stat().st_size for file in path.parent.iterdir()) > LARGEST_SINGLE_FILE:
                    raise ModelError("a model over 2 GB has to be converted on disk", hint=hint)
                return bytes(onnx_file.read_whole(path).SerializeToString())
        except OSError as error:
            message = f"there is nowhere to convert {self.name}: {error.strerror}"
            raise ModelError(message, hint=hint) from error

    def _safetensors(self, scratch: Path) -> list[Path]:
        name, (folder, names) = self.name, self.place
        if self.place.is_checkpoint:
            return folder.fetch(names)
        _require(launching.UNPICKLE, f"cannot read {name}", "its weights are pickled")
        paths, target = folder.fetch(names), scratch / "unpickled.safetensors"
        for path in paths:
            if not is_pickled(path):
                hint = "download it again; in a git clone, run git lfs pull"
                raise ModelError(f"{path} is not a file of PyTorch's weights", hint=hint)
        note(f"reading {name} with PyTorch; this is done once, and the result is cached")
        files = {"pickles": [*map(os.path.abspath, paths)], "target": os.path.abspath(target)}
        launching.run_task(launching.UNPICKLE, f"cannot read {name}", name=name, **files)
        return [target]


def _build_bare(name: str, arch: str, files: Safetensors, target: Path) -> None:
    """Build weights that have timm's names, or raise `UnsupportedArchitecture`."""
    if not (defaults := timm_defaults.defaults_of(arch)):
        raise UnsupportedArchitecture("that architecture is not built in")
    stored = {key: array for path in files() for key, array in read_weights(path)}
    try:
        weights, chosen = renamed(stored, defaults.ends)
        # Builders take their sizes from the weights, so they would not notice a wrong name.
        size = timm_defaults.backbone_size(weights, defaults.ends)
        if size != defaults.backbone_size:
            raise Misfit(f"their backbone has {size:,} weights, not {defaults.backbone_size:,}")
    except Misfit as misfit:
        if isinstance(misfit, OtherNames) and not timm_defaults.architectures_fitting(stored):
            raise UnsupportedArchitecture(f"its weights lack timm's names ({misfit})") from None
        raise timm_defaults.misfit_error(name, arch, misfit, stored) from None
    config = {"architecture": defaults.architecture, "pretrained_cfg": defaults.preprocessing}
    metadata = timm_defaults.usual_metadata(arch, defaults.preprocessing)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        try:
            save_file(weights, copy := Path(scratch, "renamed.safetensors"))
        except SafetensorError as error:
            raise OSError(None, str(error)) from error  # The cache then tries its other folder.
        del stored, weights
        build(name, config, lambda: [copy], f"--arch {arch}", metadata).save(target)
    note_choice(name, chosen)


def _export(
    task: launching.Task, name: str, weights: Safetensors, target: Path, **more: str | None
) -> None:
    files = {"weights": [*map(os.path.abspath, weights())], "target": os.path.abspath(target)}
    note(f"exporting {name} to ONNX with PyTorch; this is done once, and the result is cached")
    launching.run_task(task, f"cannot export {name}", name=name, **files, **more)


def _require(task: launching.Task, failure: str, reason: object, advice: str = "") -> None:
    """Refuse a task whose libraries are not installed. `reason` says why it is needed."""
    if missing := task.missing_library():
        message = f"{failure} without {missing}, which is not installed: {reason}"
        raise ModelError(message, hint=f"{advice}{install_hint('export')}")


def _respelt(arch: str) -> str:
    """Return the start of a hint, if `arch` is close to the name of one that is built in."""
    names = {row.architecture for row in timm_defaults.table()}
    nearest = get_close_matches(arch.lower(), names, n=1, cutoff=0.8)
    return f"did you mean {nearest[0]!r}? If not, " if nearest and nearest != [arch] else ""


def _refuse_unexportable(name: str, config: Mapping[str, Any], needs_head: bool) -> None:
    """Refuse from the config alone, so that no weights are downloaded in vain."""
    if config.get("auto_map"):
        needs = f"{name} needs its own code (auto_map, for trust_remote_code)"
        hint = "if you trust that code, use it to export the model to ONNX"
        raise ModelError(f"{needs}, and code that comes with a model is never run", hint=hint)
    if config.get("quantization_config"):
        raise ModelError(f"{name} holds quantised weights", hint="use the float checkpoint")
    if not needs_head:
        return
    if library_of(config) == "timm":
        if config.get("num_classes") == 0:
            raise NoHead(f"{name} has no classes: it is a feature extractor")
    elif (classes := config.get("architectures")) and "ImageClassif" not in str(classes):
        kind = classes[0] if isinstance(classes, list) else classes
        raise NoHead(f"{name} is a {kind}, which is no image classifier")
