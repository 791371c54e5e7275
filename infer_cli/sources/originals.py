"""The files that moving a photograph takes along, and removing them once they are safe."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import Error
from infer_cli.sources.file import FileSource
from infer_cli.sources.names import IMAGE_SUFFIXES, RAW_SUFFIXES
from infer_cli.sources.source import Source, Version

# After the whole name: darktable's and digiKam's, Google Takeout's, RawTherapee's and DxO's.
_AFTER_NAME = (".xmp", ".json", ".supplemental-metadata.json", ".pp3", ".dop")
_AFTER_STEM = (".xmp", ".aae")  # In place of the extension: Adobe's and Apple's.


class Original(NamedTuple):
    """An image or a sidecar, as it was before it was copied."""

    file: FileSource
    version: Version | None
    image: int  # Which of the photograph's images it is, or belongs to.
    ending: str = ""  # What a sidecar's name adds to its image's name or stem.
    follows_stem: bool = False

    def beside(self, targets: Sequence[Path]) -> Path:
        """Return where it goes, if the photograph's images go to `targets`."""
        target = targets[self.image]
        return target.with_name((target.stem if self.follows_stem else target.name) + self.ending)

    def is_at(self, path: Path) -> bool:
        """Whether this is the file's own name, and not just another link to it."""
        own = Path(self.file.path)
        return own.name.lower() == path.name.lower() and own.parent.samefile(path.parent)


def originals_of(images: Sequence[Source]) -> list[Original]:
    """Return the sidecars, and then the images. A run that is killed so strands no sidecar."""
    sidecars: dict[str, Original] = {}
    own = []
    for number, image in enumerate(images):
        assert isinstance(image, FileSource)
        own.append(_as_it_is(image.path, number))
        stem = os.path.splitext(image.path)[0]
        for start, endings in ((image.path, _AFTER_NAME), (stem, _AFTER_STEM)):
            for ending in endings:
                spellings = (e for e in (ending, ending.upper()) if os.path.isfile(start + e))
                if found := next(spellings, None):
                    sidecar = _as_it_is(start + found, number, found, start != image.path)
                    sidecars.setdefault(start + found, sidecar)
    return [*sidecars.values(), *own]


def remove(originals: Sequence[Original]) -> list[str]:
    """Remove the files, unless any has changed since it was copied. Return those that stay for it.

    A sidecar that another image of the same stem still needs stays too.
    """
    paths = {original.file.path for original in originals}
    if any(FileSource(o.file.path).version() not in (o.version, None) for o in originals):
        return sorted(paths)
    for original in originals:
        path = original.file.path
        if not (original.follows_stem and _pictures_of_stem(os.path.splitext(path)[0], paths)):
            try:
                Path(path).unlink(missing_ok=True)
            except OSError as error:
                message = f"{path} has been copied, but cannot be removed: {error.strerror}"
                raise Error(message, hint="use --sort-mode copy") from error
    return []


def _as_it_is(path: str, image: int, ending: str = "", follows_stem: bool = False) -> Original:
    return Original(file := FileSource(path), file.version(), image, ending, follows_stem)


def _pictures_of_stem(stem: str, besides: set[str]) -> list[str]:
    taken = {path.lower() for path in besides}
    names = (stem + s for suffix in IMAGE_SUFFIXES | RAW_SUFFIXES for s in (suffix, suffix.upper()))
    return [name for name in names if name.lower() not in taken and os.path.lexists(name)]
