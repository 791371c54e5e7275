"""Encrypted MindIR exports."""

import sys

import numpy as np
import pytest
from common import PHOTOS, assert_matches, cli, inputs_of
from model_checks import CONTAINERS, KEY, MINDIR, check_export

import infer_cli as ic

ENCRYPTED = ["ms1.3_encrypted", "ms2.10_encrypted", "ms2.10_encrypted_cbc"]


@pytest.mark.parametrize("name", ENCRYPTED)
def test_keys(name):
    path = MINDIR / f"{name}.mindir"
    for ending in (b"\n", b"\r\n"):
        check_export(path, key=KEY + ending)
    for key, complaint in [
        (None, "key is missing"),
        (KEY[::-1], "key is wrong"),
        (b"abc", "3 bytes"),
    ]:
        with pytest.raises(ic.ModelError, match=complaint):
            ic.load(path, key=key)


@pytest.mark.parametrize("mode", ["gcm", "cbc"])
def test_split_and_encrypted_with_a_key_that_ends_in_a_newline(mode):
    expected = np.load(CONTAINERS / "expected.npz")
    graph = ic.load(CONTAINERS / f"{mode}_graph.mindir", key=b"a key that ends in a newline..\r\n")
    assert_matches(ic.Model.build(graph).predict(inputs_of(expected)), expected)


def test_a_decrypted_model_reaches_no_cache(cache_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("infer_cli.devices.choosing._MIN_CACHED_BYTES", 0)
    monkeypatch.setattr("infer_cli.support.cache.store", lambda *a, **k: pytest.fail("cached"))
    graph = ic.load(MINDIR / "ms2.10_encrypted.mindir", key=KEY)
    assert all(result.top for result in ic.classify(PHOTOS, graph))
    (tmp_path / "key").write_bytes(KEY + b"\n")
    model = [MINDIR / "ms2.10_encrypted.mindir", "--key-file", tmp_path / "key"]
    assert "decrypted" in cli("convert", *model, "-o", tmp_path / "plain.onnx").stderr
    assert not cache_folder.exists()


def test_the_crypto_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.exceptions", None)
    with pytest.raises(ic.ModelError, match="crypto extra"):
        ic.load(MINDIR / "ms2.10_encrypted.mindir", key=KEY)
