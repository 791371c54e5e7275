"""BMPs that Pillow cannot read."""

import struct

from decode_support import failure

from infer_cli.preprocess import Decode


def test_a_bmp_with_unusual_masks():
    masks, pixels = (0xFF000000, 0x00000FF0, 0x001F0000), (0xFF000000, 0x801F0400)
    header = struct.pack("<2s8xIIiiHHI20x3I", b"BM", 66, 40, 1, 2, 1, 32, 3, *masks)
    data = header + struct.pack("<2I", *pixels)
    assert Decode()(data).tolist() == [[[128, 64, 255]], [[255, 0, 0]]]
    assert failure(data[:-2]).kind == "truncated"
