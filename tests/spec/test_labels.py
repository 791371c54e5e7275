import json
import pickle

import numpy as np
import pytest
from common import GREEN, PHOTOS, cli, color_model, save_color
from mindir_writer import Writer

import infer_cli as ic
from infer_cli.spec import labels as label_sets
from infer_cli.spec.labels.files import parse_labels, read_labels

NAMES = ["tench, Tinca tinca", "potter's wheel", "7 up"]
IDS = ["n01440764", "n03992509", "n00000007"]
FORMS = {
    "lines": "\n".join(NAMES),
    "synsets": "\n".join(f"{i} {name}" for i, name in zip(IDS, NAMES)),
    "numbered": "\n".join(f"{i} {name}" for i, name in enumerate(NAMES)),
    "numbered with colons": "\n".join(f"{i}: {name}" for i, name in enumerate(NAMES)),
    "numbered from one": "\n".join(f"{i}\t{name}" for i, name in enumerate(NAMES, 1)),
    "python": repr(dict(enumerate(NAMES))).replace(", 1", ",\n 1"),
    "python list": f"classes = {NAMES!r}",
    "json map": json.dumps(dict(reversed(list(enumerate(NAMES))))),
    "json pairs": json.dumps(dict(enumerate(zip(IDS, NAMES)))),
    "json list": json.dumps(NAMES, indent=1),
    "json name to index": json.dumps({name: i for i, name in enumerate(NAMES)}),
    "config": json.dumps({"id2label": dict(enumerate(NAMES)), "other": 1}),
    "yaml map": "path: x\nnames:\n" + "".join(f"  {i}: {name}\n" for i, name in enumerate(NAMES)),
    "yaml list": "names:\n" + "".join(f"  - {name}\n" for name in NAMES),
    "csv": "index,name\n" + "".join(f'{i},"{name}"\n' for i, name in enumerate(NAMES)),
    "csv without header": "".join(f'{i},"{name}"\n' for i, name in enumerate(NAMES)),
    "spreadsheet": "My classes;\n;\nLabel;ID\n"
    + "".join(f"{n};{i}\n" for i, n in enumerate(NAMES)),
}


def names_in(data, tmp_path):
    (tmp_path / "labels.txt").write_bytes(data)
    return list(read_labels(tmp_path / "labels.txt").names)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_form_as_people_save_it(form, encoding, newline, tmp_path):
    text = (FORMS[form] + "\n\n \n").replace("\n", newline)
    assert names_in(text.encode(encoding), tmp_path) == NAMES


def test_a_legacy_file_with_an_end_of_file_mark(tmp_path):
    assert names_in("café\r\nthé\r\n\x1a".encode("cp1252"), tmp_path) == ["café", "thé"]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("0\n1\n2", ["0", "1", "2"]),
        ("10 km\n20 km\n30 km", ["10 km", "20 km", "30 km"]),
        ("1 euro\n2 euro\n5 euro", ["1 euro", "2 euro", "5 euro"]),
        ("[unknown]\ncat", ["[unknown]", "cat"]),
        ("names: [no, yes, 007]", ["no", "yes", "007"]),
        ("cat\0\ndog\nfish\n", ["cat", "dog", "fish"]),
        ('{"1": 0, "10": 1, "2": 2}', ["1", "10", "2"]),
        ("cat,dog,fish", ["cat", "dog", "fish"]),
        ("n01440764\nn01443537\nn09999999", ["tench", "goldfish", "n09999999"]),
        (
            json.dumps({str(n): f"c{n}" for n in range(12)}, sort_keys=True),
            [f"c{n}" for n in range(12)],
        ),
    ],
)
def test_names_that_look_like_something_else(text, expected, tmp_path):
    assert names_in(text.encode(), tmp_path) == expected


@pytest.mark.parametrize(
    "text",
    [
        "red 0\ngreen 1\nblue 2",
        "blue 2\nred 0\ngreen 1",
        "name index\nred 0\ngreen 1\nblue 2",
        "red\t1\ngreen\t2\nblue\t3",
        "green: 1\nred: 0\nblue: 2",
        "red=0\ngreen=1\nblue=2",
        "label\nred\ngreen\nblue",
        '"Class Name",\n"red",\n"green",\n"blue",',
        "classes:\nred\ngreen\nblue",
        "Klasse\nred\ngreen\nblue",
        ",0\n0,red\n1,green\n2,blue",
        "\t0\n0\tred\n1\tgreen\n2\tblue",
        '"","x"\n"1","red"\n"2","green"\n"3","blue"',
        '"0","red"\n"1","green"\n"2","blue"',
        "0.0,red\n1.0,green\n2.0,blue",
        "Nr;Klasse\n0;red\n1;green\n2;blue",
        "Nr;Klasse;Anzahl\n2;blue;1\n0;red;3\n1;green;2",
        "Farben;\nKlasse;Nr\ngreen;2\nred;1\nblue;3",
        "couleur,images\nred,120\ngreen,80\nblue,95",
        "0,red,120\n1,green,80\n2,blue,95",
        "My colours\n0 red\n1 green\n2 blue",
        "[0] red\n[1] green\n[2] blue",
        "0 - red\n1 - green\n2 - blue",
        "0：red\n1：green\n2：blue",
        "# classes\nred\ngreen\nblue",
        "# classes\n#\nred\n# the others\ngreen\nblue\n#yellow",
        "// classes\n0 red\n1 green\n2 blue",
        "# id,name\n1,green\n0,red\n2,blue",
        "# classes\n---\n- red\n\n- green\n- blue",
        "# classes\nCLASSES = ['red', 'green', 'blue']",
        "tag_id,name,category,count\n9999999,red,9,800\n470575,green,0,500\n212816,blue,0,300",
        "tag_id,name,category,count\n9999999,red,2,800\n470575,green,0,500\n212816,blue,1,300",
        "tag_id,name,category,count\n9999999,red,9,800\n470575,green,0,500\n212816,blue,4,300",
        "tag_id,tag,category,count\n9999999,red,9,800\n470575,green,0,500\n212816,blue,0,300",
        "label,description\n2,blue\n0,red\n1,green",
        '```json\n["red", "green", "blue"]\n```\n',
        "category,name\nwarm,red\ncold,green\ncold,blue",
        "name,label\nblue,2\nred,0\ngreen,1",
        ",class_id,name\n0,2,blue\n1,0,red\n2,1,green",
        ",id,name\n0,17,red\n1,4,green\n2,90,blue",
        '[["blue", 2], ["red", 0], ["green", 1]]',
        '[[2, "blue"], [0, "red"], [1, "green"]]',
    ],
)
def test_numbers_headings_and_comments_stay_out_of_the_names(text, tmp_path, caplog):
    assert names_in(text.encode(), tmp_path) == ["red", "green", "blue"]
    assert not caplog.text


def aligned_names(text, classes, offset=None):
    return list(label_sets.aligned(parse_labels(text, "a.txt"), classes, offset, False).names)


@pytest.mark.parametrize(
    "names",
    [
        ["Grade 0", "Grade 1", "Grade 2"],
        ["Class 1", "Class 2"],
        ["fist", "1 finger", "2 fingers"],
        ["none", "level 1", "level 2"],
        ["Boeing 737", "Airbus 320"],
        ["16:9", "4:3", "1:1"],
        ["1,5 kg", "3,5 kg", "7,5 kg"],
        ["#", "$", ",a", "#1"],
        ["#cat", "#dog"],
        ["box", "label", "name"],
    ],
)
def test_ordinary_names_are_left_alone(names, caplog):
    assert aligned_names("\n".join(names), len(names)) == names
    assert not caplog.text


@pytest.mark.parametrize(
    "text, names, quoted",
    [
        ("label\nbox\ntape", ["label", "box", "tape"], "'label'"),
        ("pen\n# 2 pencil\nink", ["pen", "# 2 pencil", "ink"], "'# 2 pencil'"),
        ("red,10\ngreen,25\nblue,7", ["red,10", "green,25", "blue,7"], "'red,10'"),
        ("1;red\n2;green\n5;blue", ["1;red", "2;green", "5;blue"], "'1;red'"),
        ("red 1\ngreen 2\nblue 3", ["red", "green", "blue"], "'red 1'"),
        ("index,id,name\n0,2,a\n1,3,b\n2,1,c", ["a", "b", "c"], "'index'"),
    ],
)
def test_a_note_quotes_what_is_in_doubt(text, names, quoted, caplog):
    assert aligned_names(text, 3) == names
    assert quoted in caplog.text


def test_an_unknown_heading_is_quoted_and_an_offset_skips_any(caplog):
    with pytest.raises(ic.Error, match=r"4 labels in a\.txt, from 'Farbe' to 'blue'"):
        aligned_names("Farbe\nred\ngreen\nblue", 3)
    for heading in ("Farbe", "label", "# classes"):
        assert aligned_names(f"{heading}\nred\ngreen\nblue", 3, -1) == ["red", "green", "blue"]
    assert not caplog.text


def test_a_heading_is_not_taken_for_imagenets_spare_class():
    text = "\n".join(["label", *(f"c{n}" for n in range(1000))])
    assert aligned_names(text, 1001)[:2] == ["background", "c0"]
    assert aligned_names(text, 1000, -1)[0] == "c0"


@pytest.mark.parametrize(
    "data, complaint",
    [
        (pickle.dumps({"cat": 0}), "pickle"),
        (b"\n\n", "no labels"),
        (b'{"0": "a", "2": "c"}', "no class 1"),
        (b"Nr;Klasse\n0;a\n2;c\n3;d", "no class 1"),
        (b"{0: __import__('os').getcwd()}", "neither valid JSON nor"),
    ],
)
def test_files_that_are_refused(data, complaint, tmp_path):
    with pytest.raises(ic.Error, match=complaint):
        names_in(data, tmp_path)


@pytest.fixture
def green(tmp_path):
    return save_color(tmp_path / "green.png", GREEN)


@pytest.mark.parametrize(
    "name", ["labels.txt", "Synset.txt", "m.labels.json", "m.txt", "classes.csv"]
)
def test_a_file_beside_the_model(name, tmp_path, green):
    (tmp_path / name).write_text("a\nb\nc\n")
    assert next(ic.classify(green, color_model(tmp_path / "m.onnx"))).label == "b"


def test_ultralytics_and_paddle_bring_theirs(tmp_path, green):
    metadata = {"task": "classify", "names": "{0: 'n01440764', 1: 'n01443537', 2: 'n01484850'}"}
    assert (
        next(ic.classify(green, color_model(tmp_path / "u/m.onnx", metadata=metadata))).label
        == "goldfish"
    )
    (tmp_path / "ids.txt").write_text("0 a\n1 b, bee\n2 c\n")
    (tmp_path / "inference.yml").write_text(
        "PreProcess:\n  transform_ops:\n  - ResizeImage: {size: 8}\n"
        "PostProcess:\n  Topk:\n    class_id_map_file: ../ppcls/utils/ids.txt\n"
    )
    assert next(ic.classify(green, color_model(tmp_path / "m.onnx"))).label == "b, bee"


@pytest.mark.parametrize(
    "classes, count, offset, label, said",
    [
        (1001, 1000, None, "c0", "class 0 is taken as the spare one"),
        (1001, 1000, 0, "c1", ""),
        (1000, 1001, None, "c2", "the first label is left out"),
        (1001, 1001, None, "c1", ""),
        (4, 3, 1, "c0", ""),
    ],
)
def test_the_spare_class(classes, count, offset, label, said, tmp_path, green, caplog):
    model, names = (
        color_model(tmp_path / "m.onnx", classes=classes),
        [f"c{n}" for n in range(count)],
    )
    (result,) = ic.classify(green, model, labels=names, label_offset=offset, recipe="torchvision")
    assert (result.index, result.label) == (1, label)
    assert said in caplog.text if said else not caplog.text


def test_the_spare_class_of_a_mindir_model_is_last(tmp_path):
    net = Writer((1, 3, 8, 8))
    pooled = net.node("ReduceMean", b"x", net.constant((2, 3)))
    model = net.save(tmp_path / "m.mindir", net.node("MatMul", pooled, net.weight(np.eye(3, 1001))))
    cli("convert", model, "-o", tmp_path / "m.onnx")
    for path in (model, tmp_path / "m.onnx"):
        names = json.loads(cli("inspect", path, "--json").stdout)["labels"]["names"]
        assert (names[0], names[1000]) == ("tench", "background")


@pytest.mark.parametrize("count, offset", [(2, None), (4, None), (3, 1), (10, 0)])
def test_any_other_difference_names_both_counts(count, offset, tmp_path):
    with pytest.raises(ic.Error, match=rf"(?=.* 3 classes)(?=.* {count} labels)"):
        ic.classify(
            PHOTOS, color_model(tmp_path / "m.onnx"), labels=["x"] * count, label_offset=offset
        )


@pytest.mark.parametrize("classes, label", [(1000, "goldfish"), (999, "1")])
def test_imagenet_is_assumed_only_for_its_count_and_with_a_note(
    classes, label, tmp_path, green, caplog
):
    assert (
        next(ic.classify(green, color_model(tmp_path / "m.onnx", classes=classes))).label == label
    )
    assert ("ImageNet" in caplog.text) == (classes == 1000)


def test_our_imagenet_names_are_those_of_the_hubs_vit():
    theirs = json.loads(ic.load("vit-base").documents["config.json"])["id2label"]
    ours = label_sets.imagenet("").names
    assert sum(theirs[str(n)].partition(",")[0] == name for n, name in enumerate(ours)) >= 998
