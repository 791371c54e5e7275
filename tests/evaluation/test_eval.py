import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from common import (
    BLUE,
    GREEN,
    RED,
    cat,
    cli,
    encoded,
    named_color_model,
    parse_jsonl,
    records,
    save_color,
)

import infer_cli as ic
from infer_cli.evaluation.metrics import wilson
from infer_cli.evaluation.truth_files import read_rows
from infer_cli.spec import labels
from infer_cli.spec.labels.lookup import ClassLookup

pytestmark = pytest.mark.usefixtures("color_default")

PICTURES = {"red/1.png": RED, "red/2.png": RED, "red/my 3.png": BLUE, "Blue/1.png": BLUE}


@pytest.fixture
def data(here):
    for name, color in PICTURES.items():
        save_color(f"data/{name}", color)


def summary(*arguments, **more):
    return json.loads(cli("eval", *arguments, "--json", **more).stdout)


def test_the_figures(data):
    Path("data/Blue/broken.png").touch()
    found = summary("data", "-o", "out.jsonl", "-k", "2", code=1)
    assert (found["images"], found["failed"], found["top1"], found["top5"]) == (5, 1, 0.6, 0.8)
    assert found["top1_interval"] == pytest.approx([0.2307, 0.8824], abs=1e-4)
    assert [list(c.values()) for c in found["classes"]] == [
        [0, "red", 3, 2, 1, 2 / 3, 0.8],
        [2, "blue", 2, 2, 0.5, 0.5, 0.5],
    ]
    assert [list(c.values()) for c in found["confusions"]] == [[0, "red", 2, "blue", 1]]
    known = [{"known_index": 2, "known_label": "blue"}] * 2
    known += [{"known_index": 0, "known_label": "red"}] * 3
    expected = [a | b for a, b in zip(records("data", "-k", "2", code=1), known)]
    assert parse_jsonl(Path("out.jsonl").read_text()) == expected
    assert "top-1     60.0% (95% interval 23.1% to 88.2%)" in cli("eval", "data", code=1).stdout


@pytest.mark.parametrize(
    "right, total, interval",
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_wilsons_interval_against_newcombes_1998_examples(right, total, interval):
    assert wilson(right, total) == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize(
    "gates, code",
    [(["--min-top1", "0.6"], 1), (["--min-top1", "0.61"], 3), (["--min-top5", "0.9"], 3)],
)
def test_gates_use_the_point_estimate_and_win_over_failures(gates, code, data):
    Path("data/Blue/broken.png").touch()
    assert summary("data", *gates, code=code)["passed"] == (code != 3)


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        (["empty", "--min-top1", "0"], "no images found"),
        (["data/red", "--min-top1", "0"], "no image has a known class"),
        (["data", "--truth", "nothing.csv"], "no images in"),
        (["data", "--min-top1", "90"], "not in the range"),
        (["data", "--min-top1", "nan"], "--min-top1"),
        (["data", "--max-changed", "1"], "needs --baseline"),
        (["data", "--truth", "other.csv"], "none of the images"),
        (["data", "--truth", "twice.csv"], "line 2 of twice.csv"),
        (["data", "--truth", "vague.csv"], "could mean data/Blue/1.png or data/red/1.png"),
        (["data", "--truth", "twice.csv", "--junit", "twice.csv"], "would overwrite"),
    ],
)
def test_nothing_to_score_never_passes(arguments, complaint, data):
    os.mkdir("empty")
    Path("nothing.csv").write_text("path,label\n")
    Path("other.csv").write_text("x.png,red\n")
    Path("twice.csv").write_text("red/1.png,red\nred/1.png,blue\n")
    Path("vague.csv").write_text("1.png,red\n")
    assert complaint in cli("eval", *arguments, code=2).stderr


ROWS = [("a/1.png", "tabby, cat"), ("a/my 2.png", "dog"), ("b/3.jpg", "7")]
FORMS = {
    "csv": 'path,label\na/1.png,"tabby, cat"\na/my 2.png,dog\nb/3.jpg,7',
    "unquoted": "a/1.png,tabby, cat\na/my 2.png,dog\nb/3.jpg,7",
    "tsv": "File Name\tClass\na/1.png\ttabby, cat\n\t\na/my 2.png\tdog\nb/3.jpg\t7",
    "spaces": "# a comment\na/1.png tabby, cat\na/my 2.png  dog\n\nb/3.jpg 7",
    "excel": "sep=;\nMy test set;;\n;;\nLABEL;Note;Image\n"
    "tabby, cat;;a/1.png\ndog;x;a/my 2.png\n7;;b/3.jpg\n;;",
    "pandas": 'index,file,label\n0,a/1.png,"tabby, cat"\n1,a/my 2.png,dog\n2,b/3.jpg,7',
    "other titles": "Bild|Klasse\na/1.png | tabby, cat\na/my 2.png | dog\nb/3.jpg | 7",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]
)
def test_truth_files_as_they_are_saved(form, encoding, newline):
    Path("truth").write_bytes(FORMS[form].replace("\n", newline).encode(encoding))
    rows = read_rows(Path("truth"), ClassLookup(labels.Labels(["tabby, cat", "dog"], ""), 8))
    assert [row[1:3] for row in rows] == ROWS


@pytest.mark.parametrize(
    "spell",
    [
        str,
        str.upper,
        lambda name: f"data/{name}",
        lambda name: ".\\" + name.replace("/", "\\"),
        lambda name: "C:\\Users\\me\\set\\" + name.replace("/", "\\"),
        lambda name: f"/another/machine/{name}",
    ],
)
def test_paths_in_a_truth_file(spell, data):
    rows = {
        "red/1.png": "RED",
        "red/my 3.png": "2",
        "Blue/1.png": "green",
        "red/missing.png": "red",
    }
    Path("truth.csv").write_text(
        "".join(f"{spell(name)},{label}\n" for name, label in rows.items())
    )
    done = cli("eval", "data", "--truth", "truth.csv", "--json", code=1)
    found = json.loads(done.stdout)
    assert (found["scored"], found["failed"], found["top1"]) == (4, 1, 0.5)
    assert "not scored: 1 image not in truth.csv" in done.stderr


@pytest.mark.parametrize(
    "name, index",
    [
        ("n01440764", 0),
        ("n01443537_goldfish", 1),
        ("Great_White_Shark", 2),
        ("tinca tinca", 0),
        ("tench, Tinca tinca", 0),
        ("0967", 967),
        ("crane_517", 517),
        ("tiger", 292),
    ],
)
@pytest.mark.parametrize("with_ids", [True, False])
def test_ways_to_name_a_class(name, index, with_ids):
    known = labels.imagenet("") if with_ids else labels.Labels(labels.imagenet("").names, "")
    assert ClassLookup(known, 1000).resolve([name], "here") == {name: index}


@pytest.mark.parametrize(
    "name, words",
    [
        ("crane", "several labels: 134 'crane', 517 'crane'"),
        ("expresso", "967 'espresso'"),
        ("1000", "no label"),
    ],
)
def test_a_class_in_doubt_lists_the_candidates(name, words):
    with pytest.raises(ic.Error, match=words):
        ClassLookup(labels.imagenet(""), 1000).resolve([name], "here")


@pytest.mark.parametrize("baseline", ["before.jsonl", "before.csv"])
def test_a_baseline_after_the_checkout_has_moved(baseline, here):
    for name in ("=same", "caf\udce9", "changed", "failing", "missing", "x/changed"):
        save_color(f"old/images/{name}.png")
    Path("old/images/always-broken.png").touch()
    cli("classify", here / "old/images", "-o", baseline, code=1)
    shutil.move("old/images", "new")
    assert summary("new", "--baseline", baseline, code=1)["baseline"]["changed"] == 0
    save_color("new/changed.png", GREEN)
    save_color("new/added.png")
    Path("new/failing.png").write_bytes(b"")
    os.unlink("new/missing.png")
    found = summary("new", "--baseline", baseline, code=3)["baseline"]
    changes = [(Path(c["path"]).name, c["before_index"], c["index"]) for c in found["changes"]]
    assert changes == [("changed.png", 0, 1), ("failing.png", 0, None), ("missing.png", 0, None)]
    assert found["new"] == 1
    assert (
        "new/changed.png"
        in cli("eval", "new", "--baseline", baseline, "--max-changed", "3", code=1).stdout
    )
    save_color("unrelated/a.png")
    assert "none of these images" in cli("eval", "unrelated", "--baseline", baseline, code=2).stderr


def test_names_stay_text_in_junit_and_markdown(tmp_path):
    named_color_model(tmp_path, labels=["<b>&amp;|", "[x](y) @all `*", "blue"])
    name = "data/0/]]><i>\x1b|\n.png"
    save_color(name)
    cli("classify", "data", "-o", "before.jsonl")
    save_color(name, GREEN)
    gates = ["--baseline", "before.jsonl", "--min-top5", "1"]
    cli("eval", "data", *gates, "--junit", "out.xml", "--summary", "out.md", code=3)
    suite = ElementTree.parse("out.xml").find("testsuite")
    failures = {case.get("name"): case.findtext("failure") for case in suite.iter("testcase")}
    assert (suite.get("tests"), suite.get("failures"), failures["min-top5"]) == ("3", "1", None)
    assert "data/0/]]><i>\\x1b|\\n.png: was 0 <b>&amp;|" in failures["max-changed"]
    markdown = Path("out.md").read_text()
    assert not set("<>[]`@\x1b") & set(markdown)
    assert markdown.splitlines()[-1].count("|") == 5


def test_a_real_model_with_wordnet_folders():
    Path("data/n07920052").mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / "test_data/espresso.jpg", "data/n07920052")
    Path("data/Egyptian cat").mkdir()
    Path("data/Egyptian cat/1.png").write_bytes(encoded(cat()))
    assert summary("data", "-m", "resnet18", "--min-top1", "1", "-o", "out.jsonl")["passed"]
    assert [r["index"] for r in parse_jsonl(Path("out.jsonl").read_text())] == [285, 967]


def test_a_missing_image_is_not_taken_for_another_of_its_name(data):
    Path("truth.csv").write_text("red/1.png,red\nold/red/1.png,red\n")
    found = summary("data", "--truth", "truth.csv", "--min-top1", "1", code=3)
    assert (found["scored"], found["top1"]) == (2, 0.5)


def test_a_baseline_of_more_folders_with_the_same_names():
    for name, color in (("blue", BLUE), ("red", RED), ("green", GREEN)):
        save_color(f"data/{name}/1.png", color)
    cli("classify", "data", "-o", "before.csv")
    changes = summary("data/red", "--baseline", "before.csv", code=3)["baseline"]["changes"]
    assert [(c["before_label"], c["error"]) for c in changes] == [
        ("blue", "missing"),
        ("green", "missing"),
    ]
    os.rename("data/red", "data/redd")
    assert "'redd' names no" in cli("eval", "data", "--baseline", "before.csv", code=3).stderr


def test_a_baseline_of_joined_shards_and_with_images_left_out(data):
    shards = (cli("classify", "data", "--shard", f"{n}/2", "--format", "csv") for n in (1, 2))
    Path("all.csv").write_text("".join(done.stdout for done in shards))
    for globs, compared in (([], 4), (["--exclude", "Blue"], 3), (["--include", "1.png"], 2)):
        found = summary("data", "--baseline", "all.csv", *globs)["baseline"]
        assert (found["compared"], found["changed"]) == (compared, 0)
    Path("all.csv").write_text("path,index,label,score,error\na,1,b,1,\nb,x,b,1,\n")
    assert "line 3 " in cli("eval", "data", "--baseline", "all.csv", code=2).stderr


def test_a_baseline_that_compares_nothing_never_passes(data):
    Path("data/0.png").touch()
    cli("classify", "data", "-o", "before.csv", "--fail-fast", code=1)
    assert "did not finish" in cli("eval", "data", "--baseline", "before.csv", code=2).stderr
    os.unlink("before.csv.state")
    assert "none of these" in cli("eval", "data", "--baseline", "before.csv", code=2).stderr
