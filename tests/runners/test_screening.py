"""The process in which suspect files are tried."""

import os
import sys

import pytest
from common import CRASHING_DECODER, save_color

import infer_cli as ic
from infer_cli.preprocess import Decode
from infer_cli.preprocess.recipe import Recipe
from infer_cli.runners.screening import screened
from infer_cli.sources.file import FileSource
from infer_cli.sources.source import FailedSource
from infer_cli.spec.preprocessor import Preprocessor


@pytest.fixture
def screen(here):
    for side in (8, 13, 9):
        save_color(f"{side}.png", size=(side, side))
    sources = [FileSource(f"{side}.png") for side in (8, 13, 9)]
    preprocessor = Preprocessor(None, Recipe(Decode(), (), "a test"))
    return lambda: [isinstance(s, FailedSource) for s in screened(sources, preprocessor, 3)]


def test_the_culprit_is_found_without_forking(screen, here, monkeypatch):
    (here / "sitecustomize.py").write_text(CRASHING_DECODER)
    monkeypatch.setenv("PYTHONPATH", str(here))
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("it forked"))
    assert screen() == [False, True, False]


def test_no_file_is_blamed_for_a_process_that_cannot_start(screen, monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(ic.Error, match="cannot look for a file that crashes the decoder: Module"):
        screen()
