"""`--inbox`"""

import os
from pathlib import Path

import pytest
from common import BLUE, GREEN, cli, parse_jsonl, save_color
from containers import by_class, packed

pytestmark = pytest.mark.usefixtures("color_default")


def night(*options, folder="in", code=0):
    """Return the records, what was said, and how many images were tried."""
    said = cli("classify", folder, "-o", "seen.jsonl", "--inbox", *options, code=code).stderr
    tried = Path("seen.jsonl.state").read_text().split('"started"')[-1].count('"input"')
    return parse_jsonl(Path("seen.jsonl").read_text()), said, tried


def test_an_empty_folder_is_success_and_a_missing_one_is_not():
    os.mkdir("in")
    assert night() == ([], "", 0)
    save_color("in/a.png")
    found, _, _ = night()
    os.remove("in/a.png")
    assert night() == (found, "", 0)
    os.rmdir("in")
    assert night(code=2)[0] == found


def test_a_bad_file_is_reported_once_and_again_when_it_changes():
    (
        save_color("in/a.png"),
        Path("in/bad.png").write_text("text"),
        os.symlink("b.png", "in/link.png"),
    )
    found, said, _ = night(code=1)
    assert "bad.png" in said and night() == (found, "", 0)
    Path("in/bad.png").write_text("other text")
    assert night(code=1)[2] == 1
    save_color("in/bad.png", BLUE), save_color("in/b.png", GREEN)
    assert [r["label"] for r in night()[0]] == ["red", "green", "blue", "green"]


def test_a_cut_archive_is_reported_once():
    Path("a.tar").write_bytes(packed("a.tar", by_class())[:3000])
    found, _, _ = night(folder="a.tar", code=1)
    assert night(folder="a.tar") == (found, "", 0)


def test_a_renamed_file_leaves_one_record_and_a_copy_makes_two():
    for number, (name, color) in enumerate({"a": (230, 20, 20), "b": GREEN, "c": BLUE}.items()):
        os.utime(save_color(f"in/{name}.png", color), (number, number))
    night()
    os.renames("in/b.png", "in/sub/z.png"), os.rename("in/a.png", "in/b.png")
    os.link("in/c.png", "in/d.png")
    for _ in range(2):
        assert [(r["path"], r["label"]) for r in night()[0]] == [
            ("in/b.png", "red"),
            ("in/c.png", "blue"),
            ("in/d.png", "blue"),
            ("in/sub/z.png", "green"),
        ]


def test_a_new_min_score_applies_to_all_records_without_a_restart():
    save_color("in/a.png"), save_color("in/dim.png", (125, 116, 103))
    night()
    for limit, expected in (("0.6", [False, True]), ("0.1", [False, False]), ("1", [True, True])):
        found, _, tried = night("--min-score", limit)
        assert ([r["unsure"] for r in found], tried) == (expected, 0)
    resume = ["classify", "in", "-o", "seen.jsonl", "--resume", "--min-score"]
    cli(*resume, "1")
    assert "--min-score was 1" in cli(*resume, "0.6", code=2).stderr
    assert "unsure" not in night()[0][0]
    assert "--top-k was 1" in night("-k", "2", code=2)[1]


def test_it_needs_an_output_to_go_on_with():
    assert "--inbox needs a JSONL" in cli("classify", save_color("a.png"), "--inbox", code=2).stderr


def test_a_name_that_comes_again_after_a_move_gets_a_record_of_its_own():
    moving = "--sort-into", "out", "--sort-mode", "move"
    for color in ((230, 20, 20), BLUE, GREEN):
        save_color("in/a.png", color)
        night(*moving)
    assert {r["path"]: r["label"] for r in night(*moving)[0]} == {
        "out/red/a.png": "red",
        "out/blue/a.png": "blue",
        "in/a.png": "green",
    }


def test_an_image_that_has_become_sure_gets_its_keyword():
    save_color("in/a.png")
    night("--xmp", "--min-score", "1")
    assert not Path("in/a.png.xmp").exists()
    night("--xmp", "--min-score", "0.1")
    assert "infer-cli|red" in Path("in/a.png.xmp").read_text()
    os.remove("in/a.png.xmp"), night("--xmp", "--min-score", "0.1")
    assert not Path("in/a.png.xmp").exists()
