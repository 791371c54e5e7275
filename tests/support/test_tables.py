"""Columns line up on a terminal, where a character can take two columns or none."""

from infer_cli.support.tables import align

ROWS = [["猫", "1"], ["cafe\u0301", "二十"], ["กิน", "300"]]


def test_wide_and_combining_characters_are_padded_by_their_width():
    assert align(ROWS) == ["猫    1", "cafe\u0301  二十", "กิน    300"]
    assert align(ROWS, numbers=True) == ["猫       1", "cafe\u0301  二十", "กิน     300"]
