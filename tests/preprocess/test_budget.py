"""The memory that very large and very thin pictures take."""

import pytest
from common import cat, color_model, peak_megabytes, records
from decode_support import png
from PIL import Image


@pytest.mark.parametrize("recipe", ["torchvision", "mindspore"])
def test_a_200_megapixel_photo(recipe, tmp_path):
    Image.new("RGB", (16320, 12240), (20, 230, 20)).save(tmp_path / "big.jpg")
    done = records(tmp_path / "big.jpg", "-m", color_model(tmp_path / "m.onnx"), "--recipe", recipe)
    assert done[0]["index"] == 1


@pytest.mark.parametrize("more", [[], ["--exact"], ["--recipe", "mindspore"]])
def test_a_strip_costs_no_more_than_a_photo(more, tmp_path):
    model = color_model(tmp_path / "m.onnx", "N,3,224,224")
    (tmp_path / "strips").mkdir()
    for name, size in (("strips/a.png", (1, 50_000)), ("strips/b.png", (50_000, 1))):
        cat(size).save(tmp_path / name)
    cat((2000, 1500)).save(tmp_path / "photo.bmp")
    photo, strips = (
        peak_megabytes("classify", tmp_path / name, "-m", model, *more)
        for name in ("photo.bmp", "strips")
    )
    assert strips <= photo + 5


def test_huge_pngs_stay_within_the_budget_however_many_threads(tmp_path):
    side = 6000  # Sixteen at once would take over 4 GiB.
    data = png(side, side, 8, 6, (b"\0" + b"\x80" * 4 * side) * side)
    for number in range(16):
        (tmp_path / f"{number}.png").write_bytes(data)
    model = color_model(tmp_path / "m.onnx", "1,3,8,8")
    assert peak_megabytes("classify", tmp_path, "-m", model, "--threads", "16") < 1024 + 150
