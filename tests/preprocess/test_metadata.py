"""Bad metadata does not cost a whole picture, and orientation is found wherever it is kept."""

import io
import tracemalloc
import zlib

import numpy as np
import pytest
from common import DATA, cat, encoded
from decode_support import IMAGES, distance, failure
from PIL import Image

from infer_cli.preprocess import Decode

PICTURE = np.asarray(cat((30, 20)))
PLAIN = encoded(PICTURE)
LARGE = zlib.compress(bytes(3 << 20))
XMP = b"XML:com.adobe.xmp\0\1\0\0\0"


def chunk(kind, data, checksum=None):
    return len(data).to_bytes(4) + kind + data + (checksum or zlib.crc32(kind + data).to_bytes(4))


def with_chunks(*chunks, at=33):
    return PLAIN[:at] + b"".join(chunks) + PLAIN[at:]


BAD_CHUNKS = {
    "large XMP": chunk(b"iTXt", XMP + LARGE),
    "large text": chunk(b"zTXt", b"Comment\0\0" + LARGE),
    "large profile": chunk(b"iCCP", b"name\0\0" + LARGE),
    "profile's checksum": chunk(b"iCCP", b"name\0\0" + zlib.compress(b"junk"), b"1234"),
    "text's checksum": chunk(b"tEXt", b"Title\0cat", b"1234"),
    "private checksum": chunk(b"prVt", b"anything", b"1234"),
    "unknown compression": chunk(b"zTXt", b"Comment\0\7junk"),
    "short resolution": chunk(b"pHYs", b"\0"),
    "short gamma": chunk(b"gAMA", b""),
}


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize("name", BAD_CHUNKS)
def test_a_png_is_read_despite_its_metadata(name, at):
    np.testing.assert_array_equal(Decode()(with_chunks(BAD_CHUNKS[name], at=at)), PICTURE)


def test_bad_metadata_hides_no_damage():
    data = with_chunks(BAD_CHUNKS["large text"])
    assert failure(data[:-300]).kind == "truncated"
    assert failure(data[:-600] + b"\xff" * 300 + data[-300:]).kind in ("damaged", "truncated")


def test_huge_xmp_gives_its_orientation_in_bounded_memory():
    text = zlib.compress(b'<x tiff:Orientation="6"/>' + b" " * (40 << 20), 1)
    data = with_chunks(BAD_CHUNKS["text's checksum"], chunk(b"iTXt", XMP + text))
    tracemalloc.start()
    pixels, (_, peak) = Decode()(data), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(pixels, np.rot90(PICTURE, -1))
    assert peak < 10 << 20


@pytest.mark.parametrize(
    "marker, content",
    [(0xE0, b"JFIF\0"), (0xE2, b"ICC_PROFILE\0"), (0xEE, b"Adobe"), (0xE2, b"MPF\0junk")],
)
def test_a_jpeg_is_read_despite_its_metadata(marker, content):
    (exif := Image.Exif())[274] = 6
    plain = encoded(PICTURE, "JPEG", exif=exif)
    data = plain[:2] + bytes([0xFF, marker, 0, len(content) + 2]) + content + plain[2:]
    np.testing.assert_array_equal(Decode()(data), Decode()(plain))


def test_exif_turns_a_heic_that_has_no_box_for_it():
    data = (DATA / "turned_by_exif_alone.heic").read_bytes()
    assert distance(Decode()(data), cat((320, 213))) < 5
    np.testing.assert_array_equal(Decode()(data), np.rot90(Decode(exact=True)(data), -1))


def test_a_box_overrules_exif_even_if_it_turns_nothing():
    data = (IMAGES / "heic_orientation_6.heic").read_bytes()
    unturned = data.replace(b"irot\3", b"irot\0")
    np.testing.assert_array_equal(Decode()(data), np.rot90(Decode()(unturned), -1))


def test_exif_turns_an_avif_that_has_no_box_for_it():
    (exif := Image.Exif())[273] = 6  # Pillow would make a box of the orientation, which is tag 274.
    plain = encoded(PICTURE, "AVIF", exif=exif)
    tag = plain.index(b"\x01\x11", plain.index(b"MM\0*"))
    data = plain[:tag] + b"\x01\x12\0\3\0\0\0\1\0\6\0\0" + plain[tag + 12 :]
    np.testing.assert_array_equal(Decode()(data), np.rot90(Decode()(plain), -1))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("loaded", [False, True])
def test_a_pil_image_is_decoded_as_its_file_is(format, loaded):
    (exif := Image.Exif())[274] = 6
    data = encoded(PICTURE, format, exif=exif)
    image = Image.open(io.BytesIO(data))
    if loaded:
        image.load()
    np.testing.assert_array_equal(Decode()(image), Decode()(data))
    assert np.asarray(image).size == PICTURE.size  # The caller can still use it.


def test_a_bad_pil_image_gives_our_own_error():
    assert failure(Image.new("RGB", (0, 0))).kind == "empty"
    assert failure(Image.open(io.BytesIO(PLAIN[:-300]))).kind == "truncated"
