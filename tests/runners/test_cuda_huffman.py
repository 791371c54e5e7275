"""Which JPEGs the card's Huffman decoder takes, and that none can make it leave its buffers."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from common import cat
from cuda_support import EXACTLY, jpeg, pixel_model, turned
from jpeg_codings import coded_data, codings, pictures

import infer_cli as ic
from infer_cli.errors import ImageError
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.starting import start_runner
from infer_cli.sources.jpeg_header import read_header
from infer_cli.sources.source import BytesSource
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

pytest.importorskip("torch")


@pytest.fixture
def taken(gpu, tmp_path):
    """For each file, what the card makes of it, or None if it leaves the file to the CPU."""
    model = pixel_model(tmp_path, ['op="resize"\nsize=[4,4]\nfilter="pillow-bilinear"'], (4, 4))
    spec = resolve(ModelOptions(ic.load(model), scores="raw"))
    runner = start_runner(spec, EXACTLY, RunOptions(48, None, 64), None)
    runner._loader._on_cpu.start = lambda sources: [ImageError("", "unsupported")] * len(sources)

    def outcomes(files):
        assert all(map(read_header, files))
        results = runner.classify([BytesSource("", data=data) for data in files], runner.options)
        return [result.top or None for result in results]

    yield outcomes
    runner.close()


def test_whole_pictures_are_taken_whatever_follows_them(taken):
    files = [data for picture in pictures() for data in codings(picture)]
    assert all(expected := taken(files))
    for after in (b"\xff", bytes(range(256)) * 200, turned(1)):
        assert taken([data + after for data in files[::3]]) == expected[::3]


def test_restart_markers_change_no_pixel(taken):
    """With one after every unit, some fall on each side of a boundary between two threads."""
    for picture in pictures()[1:3]:
        plain, *others = taken([jpeg(picture, restart_marker_blocks=n) for n in (0, 1, 2, 5, 64)])
        assert plain and others == [plain] * 4


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9", bytes(3000) + b"\xff\xd9"], ids=len)
def test_no_cut_picture_is_taken(taken, ending):
    for data in [data for picture in pictures() for data in codings(picture)][len(ending) % 3 :: 3]:
        places = coded_data(data)
        markers = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7]", data)]
        cuts = {*places[:: 1 + len(places) // 9], *places[-5:], *markers[-2:]}
        assert not any(taken([data[:cut] + ending for cut in cuts]))


def test_restart_markers_must_be_in_their_places(taken):
    data = jpeg(cat((333, 250)), restart_marker_blocks=2)
    markers = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7]", data)]
    files = [data.replace(b"\xff\xdd\0\4\0\2", b"\xff\xdd\0\4\0" + n) for n in (b"\0", b"\3")]
    for at, later in list(zip(markers, markers[8:]))[::7]:
        renumbered = bytes([0xFF, data[at + 1] ^ 1])
        files += [data[:at] + put + data[at + 2 :] for put in (b"", renumbered)]
        files += [data[:at] + data[later:], data[:later] + data[at:]]
    assert not any(taken(files))


def test_damage_to_a_header_leaves_the_files_around_it_alone(taken):
    data, random, files = turned(1, restart_marker_rows=1), np.random.default_rng(0), []
    for place in random.integers(2, coded_data(data).start, 400):
        damaged = data[:place] + bytes([random.integers(256)]) + data[place + 1 :]
        files += [damaged, data] if read_header(damaged) else []
    outcomes = taken(files)
    assert set(outcomes[1::2]) == set(taken([data])) != {None} and None in outcomes


def test_fuzzed_files_stay_within_their_buffers_under_sanitizers():
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    settings = {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0"}
    fuzzer = os.path.join(os.path.dirname(__file__), "../helpers/fuzz_jpeg_kernels.py")
    command = [sys.executable, fuzzer, "600", "0"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert min(map(int, re.findall(r"\d+", done.stdout))) > 50
