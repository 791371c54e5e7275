"""JPEGs in every coding that the card takes, whole and damaged."""

import io

import numpy as np
import simplejpeg
from PIL import Image

SAMPLINGS = ("Gray", "444", "422", "440", "420")


def saved(picture, **settings):
    picture.save(file := io.BytesIO(), "JPEG", **settings)
    return file.getvalue()


def sampled(pixels, sampling, orientation=1):
    """Pillow cannot write 4:4:0."""
    data = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 90, colorsubsampling=sampling)
    (exif := Image.Exif())[274] = orientation
    segment = exif.tobytes()
    return b"\xff\xd8\xff\xe1" + (len(segment) + 2).to_bytes(2) + segment + data[2:]


def codings(picture):
    return [
        saved(each, subsampling=sampling, **more)
        for each, sampling in [(picture.convert("L"), 0), *((picture, n) for n in range(3))]
        for more in (
            {"quality": 100},
            {"quality": 20, "optimize": True},
            {"restart_marker_blocks": 1, "quality": 50, "optimize": True},
            {"restart_marker_blocks": 7, "quality": 95},
            {"restart_marker_rows": 2, "quality": 95},
        )
    ]


def pictures():
    """A pixel, something like a photograph, noise, and a blank page."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (211, 307, 3), np.uint8))
    smooth = noise.crop((0, 0, 40, 30)).resize((333, 250), Image.Resampling.BICUBIC)
    return [noise.crop((0, 0, 1, 1)), smooth, noise, Image.new("RGB", (900, 700))]


def coded_data(data):
    return range(data.index(b"\x00\x3f\x00", data.index(b"\xff\xda")) + 3, len(data) - 2)


def fuzzed(count, seed):
    """Yield files with a few changes each, to their size, their tables or their coded data."""
    random = np.random.default_rng(seed)
    originals = [data for picture in pictures() for data in codings(picture)]
    for shape in random.integers(1, 200, (40, 2)):
        noise = random.integers(0, 256, (*shape, 3), np.uint8)
        originals.append(sampled(noise, str(random.choice(SAMPLINGS)), int(random.integers(1, 9))))
    for number in random.integers(len(originals), size=count):
        data = bytearray(originals[number])
        for _ in range(random.integers(3)):
            _damage(data, coded_data(originals[number]).start, random)
        yield bytes(data)


def _damage(data, header_end, random):
    at, length = int(random.integers(len(data))), int(2 ** random.uniform(0, 10))
    restarts = b"".join(bytes([0xFF, 0xD0 + n % 8]) for n in range(length))
    fillers = [restarts, b"\xff\0" * length, b"\xff" * length, bytes(length), b"\xff\xd9"]
    match random.integers(6):
        case 0:
            data[at % min(header_end, len(data))] = random.integers(256)
        case 1:
            size = data.find(b"\xff\xc0") + 5
            data[size : size + 4] = random.integers(1, 1200, 2).astype(">u2").tobytes()
        case 2:
            data[at] ^= 1 << int(random.integers(8))
        case 3:
            data[at + 1 :] = b"\xff\xd9"[: random.integers(3)]
        case 4:
            data[at:at] = fillers[random.integers(len(fillers))]
        case 5:
            data[at + 1 : at + length] = random.bytes(length).replace(b"\xff", b"\xff\0")
