import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from common import COMMAND, DATA, PHOTOS, ROOT, color_model, records, save_model

import infer_cli as ic
from infer_cli.support import cache

RESNET = DATA / "mindir/ms2.10_resnet.mindir"


@pytest.fixture(autouse=True)
def _cache_even_small_models(monkeypatch, cache_folder, tmp_path):
    monkeypatch.setattr("infer_cli.devices.choosing._MIN_CACHED_BYTES", 0)


def answers(model=RESNET):
    return list(ic.classify(PHOTOS, model, top_k=3))


def forbid_conversion(monkeypatch):
    for name in ("formats.mindir.convert.convert", "devices.cpu.Cpu.prepare"):
        monkeypatch.setattr(f"infer_cli.{name}", lambda *_: pytest.fail("not from the cache"))


def test_entries_are_found_by_content(tmp_path, monkeypatch):
    expected, copy = answers(), tmp_path / "renamed.mindir"
    shutil.copyfile(DATA / "mindir/ms2.10_vgg.mindir", copy)
    stamp = copy.stat()
    assert answers(copy) != expected
    shutil.copyfile(RESNET, copy)
    os.utime(copy, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    forbid_conversion(monkeypatch)
    assert answers(copy) == expected


def flip_one_bit(path):
    data = bytearray(path.read_bytes() or b"0")
    data[len(data) // 2] ^= 0x40
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_one_bit, lambda path: os.truncate(path, 3), os.unlink])
def test_a_damaged_entry_is_rebuilt(damage, cache_folder, monkeypatch):
    expected = answers()
    files = sorted(cache_folder.glob("entries/*/*"))
    assert {"model.bin", "optimized.bin", "value.json", "manifest.json"} <= {p.name for p in files}
    for chosen in (*([path] for path in files), files):
        for path in filter(os.path.exists, chosen):
            damage(path)
        assert answers() == expected
    forbid_conversion(monkeypatch)
    assert answers() == expected


@pytest.mark.parametrize("position", [0, (8 << 20) - 1, 8 << 20, -1])
def test_damage_is_found_in_any_part_of_a_large_file(position):
    data = bytearray(17 << 20)
    entry = cache.store("large", lambda folder: (folder / "weights").write_bytes(data))
    assert cache.find("large") == entry
    data[position] = 1
    (entry / "weights").write_bytes(data)
    assert cache.find("large") is None


def test_a_large_entry_is_read_again_only_once_it_has_changed(monkeypatch):
    entry = cache.store("large", lambda folder: (folder / "weights").write_bytes(bytes(17 << 20)))
    checksum, read = cache._checksum, []
    monkeypatch.setattr(cache, "_checksum", lambda path: read.append(path) or checksum(path))
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", 3600)
    assert cache.find("large") and cache.find("large") and len(read) == 2
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", 0.02)
    time.sleep(0.05)
    assert cache.find("large") and cache.find("large") and len(read) == 3
    before = (entry / "weights").stat()
    flip_one_bit(entry / "weights")
    os.utime(entry / "weights", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.find("large") is None


def test_several_processes_fill_it_at_once(cache_folder):
    command = [*COMMAND, "classify", PHOTOS, "-m", "resnet18"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    outputs = {run.communicate()[0] for run in runs}
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert len(outputs) == 1
    assert b"\t967\t" in outputs.pop()
    assert len(list(cache_folder.glob("entries/*/optimized.bin"))) == 1
    assert not list(cache_folder.glob("entries/*.part"))


def test_an_interrupted_write_leaves_no_entry(cache_folder):
    def fill(folder):
        (folder / "half").write_text("written")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.fetch("key", fill)
    assert cache.find("key") is None
    assert not list(cache_folder.rglob("half"))


def test_with_nowhere_to_write_it_works_in_memory(tmp_path, monkeypatch):
    expected = answers()
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "roots", lambda: iter([tmp_path / "file"]))
    assert answers() == expected


def test_a_temporary_folder_that_others_can_write_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.gettempdir", lambda: str(tmp_path))
    _, spare = cache.roots()
    spare.chmod(0o777)
    assert spare not in cache.roots()


def test_the_least_recently_used_go_past_the_limit(monkeypatch):
    for age, key in enumerate(["recent", "older", "oldest"], 2):
        folder = cache.store(key, lambda folder: (folder / "data").write_bytes(bytes(1000)))
        os.utime(folder, (0, time.time() - 3600 * age))
    monkeypatch.setattr(cache, "SIZE_LIMIT", 2500)
    cache.remember("new", 1)
    assert [bool(cache.find(key)) for key in ("recent", "older", "oldest")] == [True, True, False]


def test_a_file_replaced_after_loading_cannot_poison_it(tmp_path):
    graph = ic.load(color_model(tmp_path / "m.onnx"))
    color_model(tmp_path / "m.onnx", then="Neg")
    with pytest.raises(ic.ModelError, match="has changed"):
        ic.Model.build(graph)


def test_a_prepared_model_with_branches_reloads(tmp_path):
    text = """(float[1,600] x) => (float[1,600] y) {
        total = ReduceSum<keepdims=0>(x)  positive = Greater(total, zero)
        y = If(positive) <then_branch = a () => (float[1,600] p) { p = Add(x, w) },
                          else_branch = b () => (float[1,600] q) { q = Sub(x, w) }> }"""
    path = save_model(tmp_path / "m.onnx", text, w=np.full(600, 5, "f4"), zero=np.zeros((), "f4"))
    for _ in range(2):
        model = ic.Model.build(ic.load(path))
        assert [model.predict([np.full((1, 600), v)])[0][0, 0] for v in (1.0, -1.0)] == [6, -6]


def test_the_command_writes_only_to_the_cache(here, cache_folder):
    records(PHOTOS, "-m", RESNET)
    assert list(cache_folder.glob("entries/*/model.onnx"))
    assert not list(here.iterdir())


def test_keys_change_with_the_source_of_an_architecture(tmp_path):
    shutil.copytree(ROOT / "infer_cli", tmp_path / "infer_cli")
    script = "from infer_cli.support import cache; print(cache.key('model'))"

    def key():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)

    before = key()
    assert key() == before
    with open(tmp_path / "infer_cli/models/architectures/timm_resnet.py", "a") as file:
        file.write("# Changed.\n")
    assert key() != before
