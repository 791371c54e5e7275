"""`--sort-into`"""

import os
from pathlib import Path

import pytest
from common import (
    BLUE,
    GREEN,
    RED,
    cli,
    named_color_model,
    records,
    save_color,
)

pytestmark = pytest.mark.usefixtures("color_default")


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


@pytest.mark.parametrize("mode", ["copy", "link", "symlink"])
def test_sorting(mode, here):
    originals = {"card1/IMG_1.JPG": RED, "card2/IMG_1.JPG": (240, 0, 0), "card2/x/2.png": BLUE}
    originals["card2/dim.png"] = (125, 116, 103)
    before = {name: save_color(name, color).read_bytes() for name, color in originals.items()}
    (here / "card1/broken.png").touch()
    expected = [
        "_unsure/card2/dim.png",
        "blue/card2/x/2.png",
        "red/card1/IMG_1.JPG",
        "red/card2/IMG_1.JPG",
    ]
    for _ in range(2):
        options = ["--sort-into", "sorted", "--sort-mode", mode, "--min-score", "0.5"]
        assert len(records(".", *options, code=1)) == 5
        assert files_in("sorted") == expected
    for place in expected:
        original = place.partition("/")[2]
        assert (
            (here / "sorted" / place).read_bytes()
            == (here / original).read_bytes()
            == before[original]
        )
        assert os.path.samefile(f"sorted/{place}", original) == (mode != "copy")


def test_sorting_into_the_folder_above_still_takes_subfolders():
    save_color("photos/new/deep/a.png")
    cli("classify", "photos/new", "--sort-into", "photos")
    assert files_in("photos") == ["new/deep/a.png", "red/deep/a.png"]


def test_another_image_of_the_same_name_is_neither_lost_nor_overwritten():
    cards = [save_color(f"card{n}/IMG.png", (200 + n, 0, 0)) for n in (1, 2)]
    for card in (*cards, *cards):
        cli("classify", card.parent, "--sort-into", "out")
    assert files_in("out") == ["red/IMG-2.png", "red/IMG.png"]
    assert Path("out/red/IMG.png").read_bytes() == cards[0].read_bytes()


@pytest.mark.parametrize(
    "labels, folders",
    [
        (["crane", "Crane", "crane_0"], ["crane_0_0", "Crane_1", "crane_0_2"]),
        (["../../up", "/etc", ".."], ["_.._up", "_etc", "2"]),
        (["_unsure", "nul", "é" * 300], ["_unsure_0", "_nul", "é" * 60]),
    ],
)
def test_no_label_leads_outside_or_into_another(labels, folders, tmp_path):
    named_color_model(tmp_path, labels=labels)
    for number, color in enumerate((RED, GREEN, BLUE)):
        save_color(f"../in/{number}.png", color)
    cli("classify", "../in", "--sort-into", "deep/out")
    assert files_in(".") == sorted(f"deep/out/{name}/{n}.png" for n, name in enumerate(folders))


def test_a_listed_path_that_climbs_is_sorted_inside(tmp_path):
    save_color("../in/a.png")
    cli("classify", "--files-from", "-", "--sort-into", "out", stdin=b"../in/a.png")
    assert files_in(".") == [f"out/red{tmp_path.resolve()}/in/a.png"]
