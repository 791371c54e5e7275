"""Truth with several labels for an image, and the known classes in eval's records."""

from pathlib import Path

import pytest
from common import BLUE, GREEN, cli, named_color_model, parse_jsonl, save_color
from score_support import evaluated, logit_model, save_logits

pytestmark = pytest.mark.usefixtures("here")
OPTIONS = ["in", "-m", "m.onnx", "--truth", "truth.csv"]
EXPECTED = [["cat", "hot dog"], ["tree"], []]
FORMS = {
    "semicolons": "path,labels\na.png,cat;hot dog\nb.png,tree\nc.png,",
    "bars": "image,tags,note\na.png,hot_dog | cat,x\nb.png,tree,y\nc.png,,z",
    "commas": 'path,label\na.png,"cat, hot dog"\nb.png,tree\nc.png,',
    "unquoted commas": "path,labels\na.png,cat,hot dog\nb.png,tree\nc.png",
    "no header": "a.png,cat,hot dog\nb.png,tree\nc.png,",
    "spaces": "image_name,tags\na,cat hot_dog\nb,tree\nc,",
    "indices": 'path,labels\na.png,"1,0"\nb.png,2\nc.png,',
    "pandas": ",path,labels\n0,a.png,\"['cat', 'hot dog']\"\n1,b.png,['tree']\n2,c.png,[]",
    "json": 'path\tlabels\na.png\t["cat", "hot dog"]\nb.png\t[2]\nc.png\t[]',
    "numpy": "path,labels\na.png,['cat' 'hot dog']\nb.png,{'tree'}\nc.png,set()",
    "vectors": 'path,labels\na.png,"[1, 1, 0]"\nb.png,[0. 0. 1.]\nc.png,0 0 0',
    "numbered": "path,label1,label2,note\na.png,cat,hot dog,x\nb.png,tree,,y\nc.png,,,z",
    "open images": "ImageID,LabelName,Confidence\na,cat,1\na,hot dog,1\nb,tree,1\nc,cat,0",
    "one and minus one": "path,cat,hot dog,tree\na.png,1,1,-1\nb.png,-1,-1,1\nc.png,-1,-1,-1",
    "excel": "Bild;Labels\r\na.png;cat, hot dog\r\nb.png;tree\r\nc.png;\r\n",
    "a row each": "path,label\na.png,cat\nb.png,tree\na.png,hot dog\nc.png,",
    "one-hot": "path,tree,cat,hot dog\na.png,0,1,1\nb.png,1,0,0\nc.png,0,0,0",
    "one-hot and more": "id,cat,hot dog,tree,fold\na,True,True,False,3\nb,0,0,1,4\nc,,,,5",
}


@pytest.fixture
def tagged():
    logit_model("m.onnx", 3, "Sigmoid", ["cat", "hot dog", "tree"])
    for name, row in {"a": (2, 1, -1), "b": (-1, -2, 1), "c": (-1, -2, -3)}.items():
        save_logits(f"in/{name}.png", *row)


@pytest.mark.parametrize("form", FORMS)
def test_lists_as_they_are_saved(form, tagged):
    Path("truth.csv").write_text(FORMS[form])
    found = evaluated(*OPTIONS, "-o", "out.jsonl")
    assert [r["known_labels"] for r in parse_jsonl(Path("out.jsonl").read_text())] == EXPECTED
    figures = ("threshold", "top1", "macro_f1", "mean_average_precision", "exact_match")
    assert [found[key] for key in figures] == [0.5, 1, 1, 1, 1]


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("path,labels\na.png,cat;tre\n", "'tre' matches no label"),
        ("path,cat,tree,hot dgo\na.png,1,1,1\nb.png,0,0,0\n", "'hot dgo' matches no label"),
        ("path,label\na.png,cat\nb.png,\n", "line 3 of truth.csv has no class"),
    ],
)
def test_a_fault_in_a_list_is_named(text, complaint, tagged):
    Path("truth.csv").write_text(text)
    assert complaint in cli("eval", *OPTIONS, code=2).stderr


@pytest.mark.parametrize("form", ["semicolons", "one-hot", "a row each"])
def test_a_softmax_takes_no_lists(form, tagged):
    logit_model("m.onnx", 3, labels=["cat", "hot dog", "tree"])
    Path("truth.csv").write_text(FORMS[form].rpartition("\n")[0])
    assert "--scores sigmoid" in cli("eval", *OPTIONS, code=2).stderr
    assert evaluated(*OPTIONS, "--scores", "sigmoid")["exact_match"] == 1


def test_sorted_folders_are_truth(tagged):
    options = ["-m", "m.onnx", "--threshold", "0.5"]
    cli("classify", "in", *options, "--sort-into", "out")
    save_logits("out/tree/a.png", -1, -2, 3)  # Another picture of the same name.
    found = evaluated("out", *options)
    assert (found["scored"], found["exact_match"]) == (3, 1)


@pytest.mark.parametrize("labels", [("red", "green", "blue"), ("7", "8", "9")])
def test_an_edited_label_wins_over_the_known_class_in_the_records(labels, here):
    named_color_model(here, labels=labels)
    red, green, blue = labels
    save_color(f"in/{red}/a.png"), save_color(f"in/{red}/b.png", BLUE)
    cli("eval", "in", "-m", "m.onnx", "-o", "out.csv")
    header, a, b = Path("out.csv").read_text().splitlines()
    assert header == "path,index,label,score,error,known_index,known_label"
    assert b.startswith(f"in/{red}/b.png,2,{blue},") and b.endswith(f",0,{red}")
    Path("truth.csv").write_text("\n".join([header, a.replace(f",{red},", f",{green},"), b]))
    found = evaluated(*OPTIONS)["classes"]
    assert [c["label"] for c in found if c["images"]] == [green, blue]


def test_the_records_have_the_classes_as_they_were_renumbered(here):
    named_color_model(here, labels=["background", "green", "blue"])
    save_color("in/0/a.png", GREEN), save_color("in/1/b.png", BLUE)
    assert evaluated("in", "-m", "m.onnx", "-o", "out.jsonl")["top1"] == 1
    found = parse_jsonl(Path("out.jsonl").read_text())
    assert [(r["known_index"], r["known_label"], len(r["top"])) for r in found] == [
        (1, "green", 1),
        (2, "blue", 1),
    ]
