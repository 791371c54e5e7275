"""What a file's name says it is. Searches go by that, and never open a file to find out."""

import os
import re

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .jif .pjpeg .pjp .mpo .png .apng .gif .bmp .tif .tiff .webp .avif "
    ".avifs .heic .heif .hif .jxl .jp2 .j2k .jpf .jpx .ppm .pgm .pbm .pnm .pfm .ico .qoi "
    ".psd".split()
)
RAW_SUFFIXES = frozenset(
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf "
    ".rw2 .rwl .sr2 .srf .srw .x3f".split()
)
TAR_ENDING = r"\.(?:tar(?:\.(?:gz|bz2|xz|zst))?|tgz|tbz2?|txz|tzst)"
CONTAINER_ENDING = rf"(?:{TAR_ENDING}|\.zip|\.cbz|\.parquet)"

_SYSTEM_FILES = {  # In lower case.
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "$recycle.bin", "recycler"),
    *("system volume information", "lost+found", "@eadir", "#recycle", "@recycle"),
}


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def is_picture(name: str) -> bool:
    """Whether it is named as an image or as a camera RAW file."""
    return (suffix := suffix_of(name)) in IMAGE_SUFFIXES or suffix in RAW_SUFFIXES


def is_container(name: str) -> bool:
    """Whether it is named as an archive or a table, which holds images."""
    return bool(re.search(rf"(?i){CONTAINER_ENDING}\Z", name))


def is_hidden(part: str) -> bool:
    """Whether one part of a path is a dot file, or something that a system leaves behind."""
    return part.startswith(".") or part.lower() in _SYSTEM_FILES


def confined(path: str) -> str:
    """Make another program's path relative, and unable to climb: `..` becomes `__`."""
    parts = (part for part in re.split(r"[/\\]", path) if part not in ("", "."))
    return "/".join("__" if part == ".." else part for part in parts)
