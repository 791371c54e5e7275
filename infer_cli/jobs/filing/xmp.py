"""`--xmp`: writing labels as keywords in an image's sidecar, beside whatever is there."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from infer_cli.errors import Error
from infer_cli.support import files
from infer_cli.support.text import printable

_Element: TypeAlias = etree._Element

_ROOT_KEYWORD = "infer-cli"  # All our keywords in a hierarchy stand under this one.
_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "infercli": "urn:infer-cli:xmp:1/",
}
_FLAT = "dc:subject"
_ADDED = "infercli:Added"  # Which of the flat keywords are ours, and not the user's.
_HIERARCHIES = {"lr:hierarchicalSubject": "|", "digiKam:TagsList": "/"}
_EMPTY = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_NAMESPACES["rdf"]}"/></x:xmpmeta>'
).encode()
_LARGEST_SIDECAR = 64 << 20


def write_keywords(image: str, labels: Sequence[str]) -> None:
    """Replace our keywords in `IMAGE.xmp`. A sidecar that cannot be understood is left alone."""
    path = Path(f"{image}.xmp")
    try:
        size = path.stat().st_size if path.exists() else 0
        if size > _LARGEST_SIDECAR or files.is_special(path):
            raise Error(f"{path} is not a sidecar of a usual kind or size")
        before = path.read_bytes() if size else b""
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    sidecar = _Sidecar(before.strip(b" \t\r\n") and before, path)
    if sidecar.set_keywords([*dict.fromkeys(map(printable, labels))]):
        with files.replacing(path) as file:
            file.write(sidecar.serialized())


class _Sidecar:
    def __init__(self, data: bytes, path: Path) -> None:
        self._is_new, self._has_changed = not data, False
        try:
            root = etree.fromstring(data or _EMPTY, etree.XMLParser(resolve_entities=False))
        except etree.XMLSyntaxError as error:
            raise Error(f"{path} is not well-formed XML, and is left alone: {error.msg}") from None
        self._tree, rdf = root.getroottree(), next(root.iter(_name("rdf:RDF")), None)
        if rdf is None or self._tree.docinfo.doctype:
            raise Error(f"{path} is not XMP, and is left alone")
        self._rdf = rdf

    def set_keywords(self, labels: list[str]) -> bool:
        """Return whether that changes anything."""
        earlier = {item.text for item in self._items(_ADDED)}
        others = {item.text for item in self._items(_FLAT)} - earlier
        for name, separator in _HIERARCHIES.items():
            start = _ROOT_KEYWORD + separator
            theirs = (
                i.text or "" for i in self._items(name) if not (i.text or "").startswith(start)
            )
            others |= earlier & {keyword.rpartition(separator)[2] for keyword in theirs}
            ours = [start + re.sub("[|/]", "-", label) for label in labels]
            self._replace(name, lambda text, start=start: text.startswith(start), ours)  # type: ignore[misc]
        added = [label for label in labels if label not in others]
        self._replace(_FLAT, lambda text: text in earlier - others, added)
        self._replace(_ADDED, lambda text: True, added)
        return self._has_changed

    def serialized(self) -> bytes:
        settings = {"encoding": "UTF-8", "xml_declaration": True, "pretty_print": self._is_new}
        return bytes(etree.tostring(self._tree, **settings))  # type: ignore[call-overload]

    def _replace(self, name: str, is_ours: Callable[[str], bool], wanted: list[str]) -> None:
        items = self._items(name)
        for item in items:
            if is_ours(item.text or "") and item.text not in wanted:
                self._array(name).remove(item)
                self._has_changed = True
        for text in wanted:
            if text not in (item.text for item in items):
                etree.SubElement(self._array(name), _name("rdf:li")).text = text
                self._has_changed = True

    def _items(self, name: str) -> list[_Element]:
        is_there = self._rdf.xpath(f"*/{name} | */@{name}", namespaces=_NAMESPACES)
        return self._array(name).findall("rdf:li", _NAMESPACES) if is_there else []

    def _array(self, name: str) -> _Element:
        """Return a property's list, making it if need be. A plain text becomes its first item."""
        holder = self._rdf.find(f"*/{name}", _NAMESPACES)
        if holder is None:
            description = self._description_for(name)
            prefix = name.partition(":")[0]
            holder = etree.SubElement(description, _name(name), nsmap={prefix: _NAMESPACES[prefix]})
            holder.text = description.attrib.pop(_name(name), None)
        if (array := holder.find("rdf:*", _NAMESPACES)) is None:
            kind = "rdf:Seq" if name.startswith("digiKam") else "rdf:Bag"
            array, text, holder.text = etree.SubElement(holder, _name(kind)), holder.text, None
            if text and text.strip():
                etree.SubElement(array, _name("rdf:li")).text = text
        return array

    def _description_for(self, name: str) -> _Element:
        descriptions = self._rdf.findall("rdf:Description", _NAMESPACES)
        if descriptions:
            return max(descriptions, key=lambda description: _name(name) in description.attrib)
        about = {_name("rdf:about"): ""}
        return etree.SubElement(self._rdf, _name("rdf:Description"), about, _NAMESPACES)


def _name(prefixed: str) -> str:
    prefix, _, local = prefixed.partition(":")
    return f"{{{_NAMESPACES[prefix]}}}{local}"
