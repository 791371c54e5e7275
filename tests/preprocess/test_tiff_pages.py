"""Camera RAW files are told by their content, and a thumbnail never stands for its picture."""

import contextlib
import io
import sys

import numpy as np
import pytest
import tifffile
from common import cat
from decode_support import failure

from infer_cli import ImageError
from infer_cli.preprocess import Decode

PICTURE, THUMBNAIL = np.asarray(cat((60, 40))), np.zeros((4, 6, 3), np.uint8)
MOSAIC = np.zeros((40, 60), np.uint16)
DNG_VERSION = (50706, "B", 4, (1, 4, 0, 0))
CAMERA = [(271, "s", 0, "NIKON CORPORATION"), (272, "s", 0, "NIKON D850")]


def pages(*contents, **settings):
    with tifffile.TiffWriter(file := io.BytesIO(), **settings) as writer:
        for samples, page_settings in contents:
            writer.write(samples, metadata=None, **page_settings)
    return file.getvalue()


def with_compression(data, code):
    """Relabel the last page, since tifffile writes no maker's compression."""
    tag = b"\x03\x01\x03\0\x01\0\0\0"
    before, _, after = data.rpartition(tag + b"\1\0")
    return before + tag + code.to_bytes(2, "little") + after


PARENT = THUMBNAIL, {"subfiletype": 1, "subifds": 1}
RAW = {
    "DNG": pages((THUMBNAIL, {**PARENT[1], "extratags": [DNG_VERSION]}), (PICTURE, {})),
    "linear DNG": pages((PICTURE.astype("u2"), {"photometric": 34892, "planarconfig": 1})),
    "NEF": pages(PARENT, (MOSAIC, {"photometric": "cfa"}), byteorder=">"),
    "ARW": with_compression(pages(PARENT, (MOSAIC, {})), 32767),
    "SRW": with_compression(pages(PARENT, (MOSAIC, {})), 32770),
    "PEF": with_compression(pages((MOSAIC, {})), 65535),
    "CR2": b"II*\0\x10\0\0\0CR\x02\0",
    "CR3": b"\0\0\0\x18ftypcrx \0\0\0\1crx isom",
    "CRW": b"II\x1a\0\0\0HEAPCCDR",
    "ORF": b"IIRO\x08\0\0\0",
    "big-endian ORF": b"MMOR\0\0\0\x08",
    "RW2": b"IIU\0\x18\0\0\0",
    "RAF": b"FUJIFILMCCD-RAW 0201",
    "MRW": b"\0MRM\0\1",
    "X3F": b"FOVb\0\0",
    "IIQ": b"II*\0\0\1\0\0IIIICwaR",
}


@pytest.mark.parametrize("kind", RAW)
def test_raw_is_told_by_its_content(kind, monkeypatch):
    with contextlib.suppress(ImageError):  # LibRaw takes some of these imitations.
        assert Decode()(RAW[kind]).shape != THUMBNAIL.shape
    monkeypatch.setitem(sys.modules, "rawpy", None)
    error = failure(RAW[kind])
    assert (error.kind, str(error)[:17]) == ("not_an_image", "a camera RAW file")


@pytest.mark.parametrize("settings", [{}, {"byteorder": ">"}, {"bigtiff": True}])
@pytest.mark.parametrize("first", [{"subfiletype": 1}, PARENT[1], {"subifds": 1}])
def test_a_thumbnail_is_passed_over(first, settings):
    data = pages((THUMBNAIL, first), (PICTURE, {"compression": "zlib"}), **settings)
    np.testing.assert_array_equal(Decode()(data), PICTURE)


def test_the_thumbnails_page_may_give_the_orientation():
    data = pages((THUMBNAIL, {**PARENT[1], "extratags": [(274, "H", 1, 6)]}), (PICTURE, {}))
    np.testing.assert_array_equal(Decode()(data), np.rot90(PICTURE, -1))


def test_a_file_that_is_cut_after_its_thumbnail_is_truncated():
    data = pages(PARENT, (PICTURE, {}))
    second_page = tifffile.TiffFile(io.BytesIO(data)).pages.first.subifds[0]
    assert failure(data[:second_page]).kind == "truncated"


@pytest.mark.parametrize(
    "contents",
    [
        [(PICTURE, {"extratags": CAMERA})],
        [(PICTURE, {"extratags": [*CAMERA, DNG_VERSION]})],  # As a converter may leave it.
        [(PICTURE, {"subfiletype": 1})],
        [(PICTURE, {"subifds": 1, "extratags": CAMERA}), (THUMBNAIL, {"subfiletype": 1})],
        [(PICTURE, {}), (np.zeros((90, 90), np.uint8), {})],
    ],
)
def test_an_ordinary_tiff_gives_its_first_page(contents):
    np.testing.assert_array_equal(Decode()(pages(*contents)), PICTURE)
