"""`--min-score` and `--fail-fast`."""

from pathlib import Path

import pytest
from common import (
    cli,
    records,
    save_color,
)

pytestmark = pytest.mark.usefixtures("color_default")


def paths_of(*arguments, **more):
    return [record["path"] for record in records(*arguments, **more)]


def test_weak_answers_are_marked():
    save_color("clear.png")
    save_color("dim.png", (125, 116, 103))
    assert [r["unsure"] for r in records(".", "--min-score", "0.5")] == [False, True]
    assert "unsure" not in records(".")[1]
    text, table = (
        cli("classify", ".", "--min-score", ".5", "--format", f).stdout for f in ("text", "csv")
    )
    assert [line.split("\t")[4:] for line in text.splitlines()] == [[], ["unsure"]]
    assert [line.split(",")[5] for line in table.splitlines()] == ["unsure", "false", "true"]


def test_fail_fast():
    for number in range(40):
        save_color(f"{number:02}.png")
    Path("02.png").write_bytes(b"")
    assert paths_of(".", "--fail-fast", code=1) == ["./00.png", "./01.png", "./02.png"]
