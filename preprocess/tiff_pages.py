"""Finding the picture among a TIFF's pages. Most camera RAW files are TIFFs too."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

_NEW_SUBFILE_TYPE, _SUBFILE_TYPE, _WIDTH, _HEIGHT = 254, 255, 256, 257
_COMPRESSION, _PHOTOMETRIC, _ORIENTATION, _SUB_PAGES, _ICC_PROFILE = 259, 262, 274, 330, 34675
_REDUCED, _MASK = 1, 4  # Bits of NewSubfileType.
_MOST_PAGES, _MOST_TAGS = 32, 4096
_NUMBER_TYPES = {1: "B", 3: "H", 4: "I", 13: "I", 16: "Q", 18: "Q"}

_SENSOR_PHOTOMETRICS = (32803, 34892)  # A colour filter array, and DNG's linear raw.
# Kodak's two, Sony's, Epson's, Samsung's two, Nikon's and Pentax's.
_SENSOR_COMPRESSIONS = (262, 65000, 32767, 32769, 32770, 32772, 34713, 65535)
# CFARepeatPatternDim, CFAPattern, DNGVersion, and DNGPrivateData, which Sony uses too. A converter
# may copy these into an ordinary TIFF, so they count only where the first page is not the picture.
_RAW_TAGS = (33421, 33422, 50706, 50740)


class IsCameraRaw(Exception):
    """The TIFF holds a sensor's data, so none of its pages is the picture."""


class _Page(NamedTuple):
    """An image file directory. Pillow's own parser misses a BigTIFF's SubIFDs."""

    tags: dict[int, Any]  # The profile's bytes, a short list's first number, or else 0.
    children: tuple[int, ...]  # The offsets of its SubIFDs,
    following: int  # and of the next page, or 0.

    @property
    def area(self) -> int:
        return int(self.tags.get(_WIDTH, 0) * self.tags.get(_HEIGHT, 0))

    @property
    def is_preview(self) -> bool:
        is_marked = self.tags.get(_NEW_SUBFILE_TYPE, 0) & (_REDUCED | _MASK)
        return bool(is_marked) or self.tags.get(_SUBFILE_TYPE) == 2 or not self.area

    @property
    def holds_sensor_data(self) -> bool:
        is_mosaic = self.tags.get(_PHOTOMETRIC) in _SENSOR_PHOTOMETRICS
        return is_mosaic or self.tags.get(_COMPRESSION) in _SENSOR_COMPRESSIONS


def full_picture(file: IO[bytes]) -> tuple[IO[bytes], dict[str, Any]]:
    """Return a file whose first page is the picture rather than a thumbnail of it.

    With it come the `orientation` and `icc_profile` that only the thumbnail's page states.
    """
    reader = _PageReader(file)
    pages = dict(reader.pages())
    file.seek(0)
    if not pages:
        return file, {}
    first = next(iter(pages.values()))
    if any(page.holds_sensor_data for page in pages.values()):
        raise IsCameraRaw
    if not first.is_preview and not first.children:
        return file, {}
    if any(tag in page.tags for page in pages.values() for tag in _RAW_TAGS):
        raise IsCameraRaw
    for offset, page in pages.items():
        is_eligible = first.is_preview or offset in first.children
        if is_eligible and not page.is_preview and page.area > first.area:
            missing = first.tags.keys() - page.tags.keys()
            names = {_ORIENTATION: "orientation", _ICC_PROFILE: "icc_profile"}
            inherited = {name: first.tags[tag] for tag, name in names.items() if tag in missing}
            return reader.starting_at(offset), inherited
    if first.is_preview and any(
        at and at not in pages for at in (*first.children, first.following)
    ):
        raise EOFError  # The picture was on a page that is lost.
    return file, {}


class _PageReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        file.seek(0)
        signature = file.read(4)
        self._order = "<" if signature.startswith(b"II") else ">"
        is_big = b"+" in signature
        self._count, self._offset, self._offset_size = ("Q", "Q", 8) if is_big else ("H", "I", 4)

    def pages(self) -> Iterator[tuple[int, _Page]]:
        """Yield the first few pages with their offsets, each followed by its SubIFDs."""
        self._file.seek(self._offset_size)
        waiting, seen = [*self._read(self._offset)], set[int]()
        while waiting and len(seen) < _MOST_PAGES:
            if (offset := waiting.pop(0)) in seen or not 0 < offset < self._size:
                continue
            seen.add(offset)
            try:
                page = self._page_at(offset)
            except struct.error:  # The file ends inside it.
                continue
            yield offset, page
            waiting[:0] = [*page.children, page.following]

    def starting_at(self, offset: int) -> IO[bytes]:
        """Copy the file, with another page as its first."""
        self._file.seek(0)
        copy = io.BytesIO(self._file.read())
        copy.seek(self._offset_size)
        copy.write(struct.pack(self._order + self._offset, offset))
        copy.seek(0)
        return copy

    def _page_at(self, offset: int) -> _Page:
        self._file.seek(offset)
        count = min(*self._read(self._count), _MOST_TAGS)
        entries = [self._read(f"HH{self._offset}{self._offset_size}s") for _ in range(count)]
        (following,) = self._read(self._offset)
        tags, children = dict[int, Any](), tuple[int, ...]()
        for tag, kind, length, field in entries:
            tags[tag] = 0
            with suppress(struct.error):  # A tag that points outside the file spoils no other.
                if tag == _ICC_PROFILE:
                    (tags[tag],) = self._values(f"{min(length, self._size)}s", field)
                elif kind in _NUMBER_TYPES and 0 < length <= _MOST_PAGES:
                    numbers = self._values(f"{length}{_NUMBER_TYPES[kind]}", field)
                    tags[tag], children = numbers[0], numbers if tag == _SUB_PAGES else children
        return _Page(tags, children, following)

    def _values(self, layout: str, field: bytes) -> tuple[Any, ...]:
        """A tag's field holds its values if they fit, or else their offset."""
        if struct.calcsize(self._order + layout) <= len(field):
            return struct.unpack_from(self._order + layout, field)
        self._file.seek(min(*struct.unpack(self._order + self._offset, field), self._size))
        return self._read(layout)

    def _read(self, layout: str) -> tuple[Any, ...]:
        parser = struct.Struct(self._order + layout)
        return parser.unpack(self._file.read(parser.size))
