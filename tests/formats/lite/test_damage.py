"""A damaged TFLite or MindSpore Lite file loads or is refused, quickly and in little memory."""

import io
import struct
import tracemalloc
import zipfile
from random import Random

import pytest
from common import cli, records, save_color
from lite_support import LITE, RUNNABLE, damaged
from model_checks import refusal

import infer_cli as ic
from infer_cli.formats.lite.flatbuffer import Buffer, Damaged

DESCRIBED = (LITE / "described_float.tflite").read_bytes()


@pytest.mark.parametrize("suffix", [".tflite", ".ms"])
def test_mutations(suffix, tmp_path):
    random, refused = Random(0), 0
    sources = [path.read_bytes() for path in RUNNABLE if path.suffix == suffix]
    for _ in range(tries := 150):
        (path := tmp_path / f"damaged{suffix}").write_bytes(damaged(random.choice(sources), random))
        try:
            assert ic.load(path).outputs
        except ic.ModelError as error:
            assert str(path) in str(error)
            refused += 1
    assert tries / 5 < refused < tries


@pytest.mark.parametrize("name", ["mobile_outside.tflite", "mobile_int8.tflite", "ms_vit_float.ms"])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.9])
def test_a_cut_file_says_so(name, share, tmp_path):
    content = (LITE / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * share)])
    assert "is cut off or damaged" in refusal(tmp_path / name)


def test_tables_that_share_one_long_vector_cannot_multiply_the_work():
    count = 2000
    table = 20 + 4 * count  # After the root's offset, a vtable, the root and its vector.
    content = struct.pack("<I3H2x", 12, 6, 8, 4) + struct.pack("<iII", 8, 4, count)
    content += b"".join(struct.pack("<I", table + 4 - place) for place in range(24, table + 4, 4))
    content += struct.pack("<iII", table, 4, count) + bytes(4 * count)
    tables = Buffer(content).root().tables(0)
    assert len(tables) == len(tables[0].numbers(0, "i")) == count
    with pytest.raises(Damaged, match="more than a file of its size"):
        for table in tables:
            table.numbers(0, "i")


def with_labels(text):
    """Return the described model with a new archive, in which every label file has this text."""
    start = zipfile.ZipFile(io.BytesIO(DESCRIBED)).infolist()[0].header_offset
    with zipfile.ZipFile(file := io.BytesIO(DESCRIBED[:start]), "a", zipfile.ZIP_DEFLATED) as new:
        for name in ("ids.txt", "labels_en.txt"):
            new.writestr(name, text)
    return file.getvalue()


def test_a_label_file_is_unpacked_only_so_far(here):
    (here / "m.tflite").write_bytes(with_labels(b"\n" * (64 << 20)))
    tracemalloc.start()
    try:
        said = cli("classify", "-m", "m.tflite", save_color("a.png"), code=2).stderr
        assert tracemalloc.get_traced_memory()[1] < 60 << 20
    finally:
        tracemalloc.stop()
    assert "too large for a list of labels" in said


def test_lost_labels_are_an_error_that_other_labels_override(here):
    (here / "m.tflite").write_bytes(DESCRIBED[:-30])
    (here / "mine").write_text("a\nb\nc\nd\ne\n")
    said = cli("classify", "-m", "m.tflite", save_color("a.png"), code=2).stderr
    assert "labels_en.txt is missing" in said and "--labels" in said
    assert records("-m", "m.tflite", "a.png", "--labels", "mine")[0]["label"] in "abcde"
