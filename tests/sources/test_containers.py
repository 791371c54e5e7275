"""Archives and Parquet tables as inputs."""

import io
import json
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from common import cli, parse_jsonl, peak_megabytes, records
from containers import by_class, column, packed, picture, save_archive, table
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from score_support import evaluated

import infer_cli as ic
from infer_cli.sources.containers import random_access
from infer_cli.sources.finder import Finder
from infer_cli.sources.source import BytesSource

pytestmark = pytest.mark.usefixtures("color_default")
KINDS = [
    "a.zip",
    "streamed.zip",
    "a.tar",
    *(f"a.tar.{kind}" for kind in ("gz", "bz2", "xz", "zst")),
]
MEMBERS = by_class()
LABELS = [path.partition("/")[0] for path in MEMBERS]


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small archive does not fit in what is kept of it."""
    monkeypatch.setattr(random_access, "_BLOCK_BYTES", 1024)
    monkeypatch.setattr(random_access, "_BLOCKS_KEPT", 2)
    yield
    random_access._blocks_of.cache_clear()


def save_folder(folder, members):
    for path, data in members.items():
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).write_bytes(data)


def tree(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes()
        for p in Path(folder).rglob("*")
        if p.is_file()
    }


def save_table(name="t.parquet", order=("green", "blue", "red")):
    Path(name).write_bytes(table(MEMBERS.values(), [*map(order.index, LABELS)], order))
    return name


@pytest.mark.parametrize("name", KINDS)
def test_an_archive_gives_its_folders_records(name, small_blocks):
    save_folder("in", MEMBERS)
    extras = {"notes.txt": b"", "__MACOSX/red/._0.png": b"", "inner.zip": packed("a.zip", MEMBERS)}
    save_archive(name, MEMBERS | extras)
    done = cli("classify", name, "--format", "jsonl", "--sort-into", "out", "--report", "r.html")
    expected = [r | {"path": r["path"].replace("in/", f"{name}/")} for r in records("in")]
    assert parse_jsonl(done.stdout) == expected
    assert f"{name}/inner.zip is passed over" in done.stderr
    assert "3 files: 1 .txt, 1 hidden, 1 nested archive" in done.stderr
    assert tree("out") == {f"{label}/{path}": MEMBERS[path] for label, path in zip(LABELS, MEMBERS)}
    assert Path("r.html").read_text().count("data:image/jpeg;base64") == len(MEMBERS)
    # The names can be given back, in any order.
    assert records(*column(expected, "path")[::-1]) == expected[::-1]
    assert records(f"{name}/red") == expected[-3:]
    assert (
        column(records(f"{name}/none.png", f"{name}/none", code=1), "error_kind")
        == ["not_found"] * 2
    )
    for shard in ("1/2", "2/2"):
        assert column(records(name, "--shard", shard), "score") == column(
            records("in", "--shard", shard), "score"
        )


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_each_method_of_zip(method):
    assert column(records(save_archive("a.zip", MEMBERS, method=method)), "label") == LABELS


def test_what_gnu_tar_makes_with_links_and_odd_names():
    save_folder("in", {f"{'long' * 40}/caf\udce9 猫.png": picture("red"), "b.png": picture("blue")})
    os.link("in/b.png", "in/hard.png"), os.symlink("b.png", "in/soft.png")
    subprocess.run(["tar", "--sort=name", "-czf", "a.tgz", "-C", "in", "."], check=True)
    for key in ("label", "score"):
        assert column(records("a.tgz"), key) == column(records("in"), key)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "t.parquet"])
def test_every_command_reads_one(name, small_blocks, here):
    save_table() if name == "t.parquet" else save_archive(name, by_class(around="val/"))
    assert evaluated(name)["top1"] == 1
    taught = json.loads(cli("teach", name, "-m", "../m.onnx", "-o", "t.onnx", "--json").stdout)
    assert [(c["label"], c["examples"]) for c in taught["classes"]] == [(n, 3) for n in LABELS[::3]]
    cli("embed", name, "-m", "../m.onnx", "-o", "v.npz")
    assert len(paths := np.load("v.npz")["paths"]) == 9
    with ic.Classifier("t.onnx") as classifier:
        assert [r.label for r in classifier.stream(here / name)] == LABELS
        assert classifier(str(paths[4])).label == "green"
    cli("classify", name, "-o", "before.csv")
    Path("truth.csv").write_text(Path("before.csv").read_text().replace(",red,", ",blue,"))
    found = evaluated(name, "--truth", "truth.csv", "--baseline", "before.csv")
    assert (found["top1"], found["baseline"]["compared"]) == (6 / 9, 9)
    summary = cli(
        "optimize", "../m.onnx", name, "-o", "q.onnx", "--json", "--agreement", "0.1", code=None
    )
    assert sum(json.loads(summary.stdout)[key] for key in ("calibrated", "tuned", "checked")) == 9


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "t.parquet"])
def test_on_cuda(name, gpu):
    save_table() if name == "t.parquet" else save_archive(name, MEMBERS)
    assert column(records(name, "--device", "cuda"), "label") == LABELS


def test_a_long_job_reads_a_compressed_archive_only_twice(small_blocks, monkeypatch):
    members = by_class(each=100)
    new_stream, begun = random_access._Blocks._new_stream, []
    monkeypatch.setattr(
        random_access._Blocks, "_new_stream", lambda *given: begun.append(1) or new_stream(*given)
    )
    found = records(save_archive("a.tar.gz", members), "--sort-into", "out")
    assert column(found, "label") == [path.partition("/")[0] for path in members]
    assert len(begun) == 2  # To list it, and to read it.


def test_webdataset_shards():
    for shard, labels in enumerate((["blue", "red"], ["green", "red"])):
        members = {}
        for number, label in enumerate(labels):
            known = str(["red", "green", "blue"].index(label)).encode()
            sample = {
                f"{number}.cls": known + b"\n",
                f"{number}.json": b"{}",
                f"{number}.png": picture(label),
            }
            members |= dict(sorted(sample.items(), reverse=bool(shard)))
        save_archive(f"{shard}.tar", members | {"unlabelled.png": picture("red")})
    found = evaluated("0.tar", "1.tar")
    assert (found["scored"], found["top1"]) == (4, 1)


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.xz", "a.zip", "streamed.zip"])
def test_a_cut_archive_keeps_what_came_before_and_resumes_when_whole(name):
    whole = packed(name, members := by_class(each=10, side=40))
    Path(name).write_bytes(whole[: len(whole) * 55 // 100])
    done = cli("classify", name, "-o", "out.jsonl", code=1)
    *found, last = parse_jsonl(Path("out.jsonl").read_text())
    good = [r for r in found if "error" not in r]
    assert len(good) in range(14, 18) and len(found) - len(good) <= 1
    assert (last["path"], last["error_kind"]) == (name, "truncated") and "cut short" in done.stderr
    assert evaluated(name, code=1)["failed"] == 1 + len(found) - len(good)

    Path(name).write_bytes(whole)
    cli("classify", name, "-o", "out.jsonl", "--resume")
    assert parse_jsonl(Path("out.jsonl").read_text()) == records(name)
    again = Path("out.jsonl.state").read_text().split('"started"')[-1].count('"input"')
    assert again == len(members) - len(good)


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_a_bad_member_fails_alone(name):
    data = bytearray(packed(name, MEMBERS | {"green/001.png": b"text"}, zipfile.ZIP_STORED))
    data[data.index(MEMBERS["blue/001.png"]) + 200] ^= 0xFF
    Path(name).write_bytes(data)
    kinds = column(records(name, code=1), "error_kind")
    assert kinds == [None, "damaged", None, None, "not_an_image", None, None, None, None]


def test_a_tar_goes_on_after_a_damaged_header():
    data = packed("a.tar", MEMBERS)
    Path("a.tar").write_bytes(data.replace(b"green/001.png", b"greeN/001.png"))
    *found, last = records("a.tar", code=1)
    assert len(found) == 8 and "damaged at byte" in last["error"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_no_name_leaves_the_sorting_folder(name, here):
    paths = [
        "../x.png",
        "../../y.png",
        "/etc/z.png",
        "a/../../w.png",
        "..\\v.png",
        "b.png",
        "b.png",
    ]
    members = [(path, picture("red", seed)) for seed, path in enumerate(paths)]
    members += [("link.png", (tarfile.SYMTYPE, "/etc/passwd"))] if name == "a.tar" else []
    before = set(here.parent.rglob("*.png"))
    found = records(save_archive(name, members), "--sort-into", "deep/out", code=name == "a.tar")
    made = set(here.parent.rglob("*.png")) - before
    assert len(made) == 7 and all(path.is_relative_to(here / "deep/out/red") for path in made)
    assert len({*column(found, "path")}) == len(found)
    assert records(*column(found[:7], "path")) == found[:7]


def test_a_member_past_the_limit_is_refused_without_being_held():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("bomb.png", "w") as member:
            for _ in range(300):
                member.write(bytes(1 << 20))
        archive.writestr("good.png", picture("red"))
    honest = Path("a.zip").read_bytes()
    Path("lying.zip").write_bytes(honest.replace((300 << 20).to_bytes(4, "little"), b"\0\0\1\0"))
    arguments = ["classify", "a.zip", "lying.zip", "--max-bytes", "1M", "-o", "out.jsonl"]
    assert peak_megabytes(*arguments, code=1) < 200
    kinds = column(parse_jsonl(Path("out.jsonl").read_text()), "error_kind")
    assert kinds == ["too_large", None, "damaged", None]


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("a.zip", b"<html>" * 200, "not a zip or tar"),
        ("a.tar.gz", b"", "empty file"),
        ("a.tar.gz", b"\x1f\x8b" + bytes(99), "compressed data is damaged"),
        ("t.parquet", b"PAR1" + bytes(99), "cut short"),
    ],
    ids=range(4),
)
def test_what_is_no_container_fails_alone(name, content, words):
    Path(name).write_bytes(content)
    bad, *good = records(name, save_archive("good.zip", MEMBERS), code=1)
    assert words in bad["error"] and len(good) == 9
    assert words in cli("eval", name, code=2).stderr


@pytest.mark.parametrize("name", ["a.zip", "streamed.zip", "a.tar", "a.tar.gz", "t.parquet"])
@settings(max_examples=60)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), max_size=6), st.floats(0.3, 2))
def test_damage_never_raises(name, changes, kept):
    data = bytearray(
        table(MEMBERS.values(), LABELS) if "parquet" in name else packed(name, MEMBERS)
    )
    for place, byte in changes:
        data[int(place * (len(data) - 1))] = byte
    Path(name := f"{len(os.listdir())}{name}").write_bytes(data[: int(kept * len(data))])
    loaded = [source.loaded(1 << 20) for source in Finder([name]).start(may_be_empty=True)]
    if "zip" in name:  # It has checksums.
        assert {s.data for s in loaded if isinstance(s, BytesSource)} <= {*MEMBERS.values(), b""}


def test_a_table():
    images = [*MEMBERS.values(), None, b"text"]
    names = ["blue", "red", "green"]
    Path("t.parquet").write_bytes(table(images, [*map(names.index, LABELS), -1, -1], names))
    found = records("t.parquet", "--sort-into", "out", code=1)
    assert column(found, "path") == [f"t.parquet/{row}" for row in range(11)]
    assert column(found, "error_kind")[-3:] == [None, "not_found", "not_an_image"]
    assert tree("out") == {f"{label}/{n}.png": images[n] for n, label in enumerate(LABELS)}
    assert records("t.parquet/7", "t.parquet/2") == [found[7], found[2]]
    assert evaluated("t.parquet")["scored"] == 9


@pytest.mark.parametrize("labels", [LABELS, [2] * 3 + [1] * 3 + [0] * 3])
def test_a_table_without_class_names(labels):
    Path("t.parquet").write_bytes(table(MEMBERS.values(), labels))
    assert evaluated("t.parquet")["top1"] == 1


def test_a_tables_numbers_never_stand_in_for_names_that_the_model_lacks():
    Path("t.parquet").write_bytes(table(MEMBERS.values(), [0] * 9, ["cat", "dog"]))
    assert "'cat' matches no label" in cli("eval", "t.parquet", code=2).stderr


def test_a_damaged_row_group_fails_alone():
    data = bytearray(table(MEMBERS.values(), LABELS, compression="gzip"))
    data[40:400] = bytes(360)
    Path("t.parquet").write_bytes(data)
    assert column(records("t.parquet", code=1), "error_kind") == ["damaged"] * 4 + [None] * 5


@pytest.mark.parametrize(
    "options",
    [["--xmp"], *(["--sort-into", "out", "--sort-mode", mode] for mode in ("move", "symlink"))],
)
def test_what_needs_a_file_is_refused_before_the_run(options):
    save_folder("in", MEMBERS)
    Path("list").write_text(f"in/red/000.png\n{save_archive('a.zip', MEMBERS)}/red/000.png\n")
    for inputs in (["in", "a.zip"], ["--files-from", "list"], ["in", "http://127.0.0.1:1/a.png"]):
        done = cli("classify", *inputs, *options, code=2)
        assert "needs loose image files" in done.stderr and not done.stdout
    assert tree("in") == MEMBERS and not os.path.exists("out")


def test_no_output_replaces_the_table_that_is_read():
    for name in (save_table(), "t.parquet/3"):
        assert "overwrite an input" in cli("classify", name, "-o", "t.parquet", code=2).stderr


def bitmap(color):
    """All of these have the same size, as a tar's members here all have the same time."""
    Image.new("RGB", (64, 64), color).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip", "parquet"])
def test_a_resume_refuses_another_container_but_follows_a_moved_one(kind):
    for color in ("red", "blue"):
        members = {"a.bmp": bitmap(color)}
        data = table(members.values(), [0]) if kind == "parquet" else packed(f"a.{kind}", members)
        Path(f"{color}.{kind}").write_bytes(data)
    resume = ["-o", "o.jsonl", "--resume"]
    cli("classify", f"red.{kind}", *resume)
    assert "begun on other images" in cli("classify", f"blue.{kind}", *resume, code=2).stderr
    os.rename(f"red.{kind}", f"moved.{kind}")
    cli("classify", f"moved.{kind}", *resume)
    [record] = parse_jsonl(Path("o.jsonl").read_text())
    assert record["label"] == "red" and record["path"].startswith("moved.")


def test_a_resume_sees_a_changed_member_of_the_same_size_and_time():
    for color in ("red", "blue"):
        save_archive("a.tar", {"a.bmp": bitmap(color), "b.bmp": bitmap("lime")})
        cli("classify", "a.tar", "-o", "o.jsonl", "--resume")
        assert column(parse_jsonl(Path("o.jsonl").read_text()), "label") == [color, "green"]
    assert Path("o.jsonl.state").read_text().count('"input"') == 3


def test_a_class_that_lies_apart_from_its_image_is_remarked_on():
    save_archive("a.tar", {"0.png": picture("red"), "1.png": picture("red"), "0.cls": b"red"})
    assert "tar --sort=name" in cli("classify", "a.tar").stderr


def test_a_table_as_pandas_saves_labels_with_a_gap():
    Path("t.parquet").write_bytes(table([picture("red")] * 3, [0.0, 0.0, float("nan")]))
    assert evaluated("t.parquet")["top1"] == 1


def test_a_table_of_paths_alone():
    Path("t.parquet").write_bytes(table([None], [0]))
    assert "only the path" in records("t.parquet", code=1)[0]["error"]
