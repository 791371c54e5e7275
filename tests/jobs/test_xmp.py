"""`--xmp`, as exiftool reads it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from common import BLUE, GREEN, cli, named_color_model, save_color
from score_support import logit_model, save_logits

pytestmark = [
    pytest.mark.usefixtures("color_default"),
    pytest.mark.skipif(not shutil.which("exiftool"), reason="exiftool is not installed"),
]
KEYS = ("XMP-dc:Subject", "XMP-lr:HierarchicalSubject", "XMP-digiKam:TagsList")

DARKTABLES = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="XMP Core 4.4.0-Exiv2">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
    xmlns:darktable="http://darktable.sf.net/" xmlns:dc="http://purl.org/dc/elements/1.1/"
   xmp:Rating="4" xmp:Label="two&#xA;lines" dc:subject="holiday">
   <!-- a comment -->
   <darktable:history><rdf:Seq><rdf:li darktable:operation="flip"/></rdf:Seq></darktable:history>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>"""


def read(path):
    done = subprocess.run(
        ["exiftool", "-j", "-G1", "-struct", "-xmp:all", path], capture_output=True
    )
    assert done.stderr == b""
    return json.loads(done.stdout)[0]


def keywords(path="a.png.xmp"):
    found = read(path)
    return [found.get(key, []) for key in KEYS]


def test_a_new_sidecar_and_the_image_untouched(tmp_path):
    label = '<b>&"猫"]]> a/b|c\x01'
    named_color_model(tmp_path, labels=[label, "green", "blue"])
    before = save_color("a.png").stat()
    cli("classify", "a.png", "--xmp", "-k", "3")
    shown = label.replace("\x01", "\\x01")
    leaf = shown.replace("/", "-").replace("|", "-")
    assert keywords() == [[shown], [f"infer-cli|{leaf}"], [f"infer-cli/{leaf}"]]
    assert Path("a.png").stat().st_ctime_ns == before.st_ctime_ns
    written = Path("a.png.xmp").stat()
    cli("classify", "a.png", "--xmp")
    assert Path("a.png.xmp").stat().st_ino == written.st_ino
    assert sorted(os.listdir()) == ["a.png", "a.png.xmp"]


def test_only_its_own_keywords_are_replaced():
    own = [
        "-Subject=green",
        "-Subject=Anna",
        "-HierarchicalSubject=People|Anna",
        "-TagsList=People/Anna",
    ]
    subprocess.run(["exiftool", "-q", *own, "-Rating=5", "-o", "a.png.xmp"], check=True)
    for color, label in (((230, 20, 20), "red"), (GREEN, "green"), (BLUE, "blue")):
        cli("classify", save_color("a.png", color), "--xmp")
        assert keywords() == [
            [*dict.fromkeys(["green", "Anna", label])],
            ["People|Anna", f"infer-cli|{label}"],
            ["People/Anna", f"infer-cli/{label}"],
        ]
        # Another program edits it in between.
        subprocess.run(
            ["exiftool", "-q", "-overwrite_original", "-Rating=3", "a.png.xmp"], check=True
        )
    cli("classify", "a.png", save_color("b.png"), "--xmp", "--min-score", "1")
    assert keywords() == [["green", "Anna"], ["People|Anna"], ["People/Anna"]]
    assert read("a.png.xmp")["XMP-xmp:Rating"] == 3 and not os.path.exists("b.png.xmp")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_all_else_in_a_sidecar_stays(encoding):
    Path("a.png.xmp").write_text(DARKTABLES)
    before = read("a.png.xmp")
    Path("a.png.xmp").write_text(DARKTABLES, encoding)
    cli("classify", save_color("a.png"), "--xmp")
    after = read("a.png.xmp")
    assert after["XMP-dc:Subject"] == ["holiday", "red"]
    assert {key: after[key] for key in before} == before | {"XMP-dc:Subject": ["holiday", "red"]}
    assert "a comment" in (text := Path("a.png.xmp").read_text()) and "xpacket end" in text


@pytest.mark.parametrize(
    "content",
    [DARKTABLES[:300], "<html/>", '<!DOCTYPE x [<!ENTITY e SYSTEM "a.png">]>' + DARKTABLES[56:]],
    ids=["cut", "other", "entity"],
)
def test_a_sidecar_that_is_not_understood_is_left_alone(content):
    Path("a.png.xmp").write_text(content)
    done = cli("classify", save_color("a.png"), save_color("b.png"), "--xmp", code=1)
    assert "left alone" in done.stderr and len(done.stdout.splitlines()) == 2
    assert Path("a.png.xmp").read_text() == content and keywords("b.png.xmp")[0] == ["red"]


def test_several_labels_and_a_move(tmp_path):
    logit_model(tmp_path / "m.onnx", 3, "Sigmoid", ["cat", "dog", "tree"])
    save_logits("in/a.png", 1, -1, 2)
    cli(
        "classify", "in", "--threshold", "0.5", "--xmp", "--sort-into", "out", "--sort-mode", "move"
    )
    assert [keywords(f"out/{n}/a.png.xmp")[0] for n in ("cat", "tree")] == [["tree", "cat"]] * 2
    assert os.listdir("in") == []


def test_a_resume_tags_earlier_results_once():
    job = ["classify", save_color("a.png"), "-o", "out.jsonl", "--resume"]
    cli(*job), cli(*job, "--xmp")
    assert keywords()[0] == ["red"]
    os.remove("a.png.xmp"), cli(*job, "--xmp")
    assert not os.path.exists("a.png.xmp")
