"""Whether a HEIF or AVIF file turns its picture by boxes of its own (ISO/IEC 23008-12)."""

import io
from collections.abc import Iterator


def has_orientation_box(data: bytes) -> bool:
    """Whether a rotation or a mirroring is among the properties of the primary picture."""
    meta = dict(_boxes(dict(_boxes(data)).get(b"meta", b"")[4:]))
    primary = int.from_bytes(meta.get(b"pitm", b"")[4:])
    properties = list(_boxes(meta.get(b"iprp", b"")))
    kinds = [kind for kind, _ in _boxes(dict(properties).get(b"ipco", b""))]
    turns = {number for number, kind in enumerate(kinds, 1) if kind in (b"irot", b"imir")}
    tables = (content for kind, content in properties if kind == b"ipma")
    return any(turns & _properties_of(primary, table) for table in tables)


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and content of each box, but for the large one that holds the pixels."""
    at = 0
    while at + 8 <= len(data):
        size, kind, start = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8], at + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        at = max(at + size, start) if size else len(data)
        if kind != b"mdat":
            yield kind, data[start:at]


def _properties_of(item: int, table: bytes) -> set[int]:
    """Look an item up in an `ipma` box, and return the numbers of its properties."""
    stream = io.BytesIO(table)

    def read(size: int) -> int:
        return int.from_bytes(stream.read(size))

    id_size, number_size = 4 if read(1) else 2, 2 if read(3) & 1 else 1
    essential_bit = 1 << (8 * number_size - 1)
    for _ in range(min(read(4), len(table))):
        found = read(id_size)
        numbers = {read(number_size) & ~essential_bit for _ in range(read(1))}
        if found == item:
            return numbers
    return set()
