"""What a terminal shows while a job runs."""

import re
from pathlib import Path

import pytest
from common import (
    cli,
    many_photos,
    on_terminal,
)

pytestmark = pytest.mark.usefixtures("color_default")


def test_a_terminal_gets_a_bar_and_a_summary_and_a_pipe_neither():
    many_photos(1000)
    Path("in/broken.png").touch()
    drawn = on_terminal("classify", "in", "--threads", "1")
    assert re.search(r"\d+/1001 \[\d\d:\d\d<\d\d:\d\d, +[\d.]+ images/s", drawn)
    assert "done: 1,000 images classified, 1 failed" in drawn.splitlines()[-1]
    assert cli("classify", "in", "--include", "0000*").stderr.count("\n") == 1
