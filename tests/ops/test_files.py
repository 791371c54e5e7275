"""Reading signals from CSV."""

from pathlib import Path

import numpy as np
import pytest
from common import cli

from infer_cli.ops.files import read_signals

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    "text, expected",
    [
        ("1\n-2.5e1\n", [1, -25]),
        ("\ufeffvalue\r\n1.5\r\n\r\n2\r\n", [1.5, 2]),
        ("re,im\n1,2\n3,4\n", [1 + 2j, 3 + 4j]),
        ("1.5, 2\n3,4\n", [1.5 + 2j, 3 + 4j]),
        ("1,-2\n3,4\n", [1 - 2j, 3 + 4j]),
        ("Re;Im\n1,5;-2,25\n3;4\n", [1.5 - 2.25j, 3 + 4j]),
        ("0,142\n-1,5e-1\n", [0.142, -0.15]),
        ("Wert\n1,5\n2\n", [1.5, 2]),
        ('"1,5","2"\n"3","4,5"\n', [1.5 + 2j, 3 + 4.5j]),
        ("# made by hand\n1 2\n3  4\n", [1 + 2j, 3 + 4j]),
        ("time (s)\tvolts\n0\t5\n0,1\t6\n", [5, 6]),
        ("1,5;\n2,5;\n", [1.5, 2.5]),
        ("time_ms,volts\n0,5\n1,6\n", [5, 6]),
        ("# t,value\n0,5\n1,6\n", [5, 6]),
        (",value\n0,5\n1,6\n", [5, 6]),
        ("\u22121.0 # the first\n2\n", [-1, 2]),
    ],
)
def test_csv_as_people_write_it(text, expected):
    Path("in.csv").write_bytes(text.encode())
    np.testing.assert_allclose(read_signals(Path("in.csv")), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("1\n" * 1000, "between 512 and 1024"),
        ("value\n", "no signal"),
        ("1\noops\n", "line 2"),
        ("1;2;3\n", "3 columns"),
        ("1;2\n3\n", "line 2"),
        ("nan\n1\n", "NaN"),
        ("real,imag\n1,\n,2\n", "line 2"),
        ("3e38\n3e38\n", "beyond float32"),
    ],
    ids=range(8),
)
def test_a_bad_signal_writes_nothing(text, complaint):
    Path("in.csv").write_text(text)
    assert complaint in cli("op", "fft", "in.csv", "-o", "out.csv", code=2).stderr
    assert not Path("out.csv").exists()
