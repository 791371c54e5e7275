"""Text in Unicode and in legacy code pages, and `--encoding`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from common import BLUE, GREEN, RED, cli, color_model, records, save_color

import infer_cli as ic
from infer_cli.support import text

POLISH = ["żółw", "koń", "łoś"]
RECIPE = '# Größe\n[[step]]\nop = "resize"\nsize = [8, 8]\n'


@pytest.mark.parametrize(
    "names, encoding",
    [
        ("maçã ação coração", "cp1252"),
        ("Größe Bär Löwe Käfer", "cp1252"),
        ("café crème_brûlée Möwe", "cp1252"),
        ("piñata jalapeño taco", "cp1252"),
        ("20°C 30°C 40°C", "cp1252"),
        ("köttur ýsa þorskur", "cp1252"),
        ("猫 狗 鸟", "gb18030"),
        ("红色 绿色 蓝色", "gb18030"),
        ("猫 犬 鳥", "cp932"),
        ("кошка собака птица", "cp1251"),
        ("γάτα σκύλος πουλί", "cp1253"),
        ("חתול כלב ציפור", "cp1255"),
    ],
)
def test_a_code_page_is_guessed_and_named(names, encoding, caplog):
    content = names.replace(" ", "\r\n") + "\r\n"
    assert text.decode(content.encode(encoding), Path("a.txt"), None) == content
    assert f"a.txt is not Unicode, and is read as {encoding}" in caplog.text
    assert "--encoding" in caplog.text


SHORT_LISTS = {
    "gb18030": "猫 狗, 猫 狗 鸟, 猪, 好 坏, 是 否, 男 女, 红 花, 合格 不合格, 正常 异常, 蚂蚁 蜜蜂,"
    "A类 B类, T恤 裤子, 鸭 汽车, 船 马 鸟, 1号 2号, cat 狗, 镕铸 其他, 品牌® 其他",
    "cp1252": "cat café dog, château, maçã ação, Bär Löwe, Größe Fuß, d’eau pássaro, 20°C piñata,"
    "éléphant pájaro, köttur ýsa, blåbær får, città caffè, Äpfel Öl, bœuf €5, CAFÉ AÇÃO, jää hyvä",
    "cp1251": "кот пёс, да нет, кошка собака птица, брак норма, Роза Тюльпан",
    "cp932": "猫 犬, ねこ いぬ, ネコ イヌ, 良品 不良品, 正常 異常 ソース",
}
LAYOUTS = {
    "names": lambda names: "\n".join(names),
    "numbered": lambda names: "".join(f"{n} {name}\r\n" for n, name in enumerate(names)),
    "truth": lambda names: "".join(f"val/{n}.jpg,{x}\n" for n, x in enumerate(names * 50)),
    "in paths": lambda names: "".join(f"{x}_{n}.jpg\t{x}\r\n" for n, x in enumerate(names * 50)),
}


@pytest.mark.parametrize(
    "encoding, names",
    [(encoding, names) for encoding, lists in SHORT_LISTS.items() for names in lists.split(",")],
)
def test_a_few_names_are_enough_in_a_label_or_truth_file(encoding, names):
    for layout in LAYOUTS.values():
        content = layout(names.split())
        assert text.decode(content.encode(encoding), Path("a.txt"), None) == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize(
    "content", ["", "BMW\nC++ +AGE-\n", "кот\nпёс\n", "cat\n" * 60_000 + "é\n"], ids=len
)
def test_unicode_gets_no_note(content, encoding, caplog):
    assert text.decode(content.encode(encoding), Path("a.txt"), None) == content
    assert not caplog.text


@pytest.fixture
def model(here):
    for name, color in (("red", RED), ("green", GREEN), ("blue", BLUE)):
        save_color(f"data/{name}.png", color)
    return color_model(here / "m.onnx")


@pytest.mark.parametrize("name", ["labels.txt", "config.json"])
def test_the_encoding_of_a_file_beside_the_model(name, model, caplog):
    config = json.dumps({"id2label": dict(enumerate(POLISH))}, ensure_ascii=False)
    Path(name).write_text(config if name == "config.json" else "\n".join(POLISH), "cp1250")
    with ic.Classifier(model, recipe="torchvision", encoding="cp1250") as classifier:
        assert list(classifier.labels) == POLISH
    assert next(ic.classify("data/red.png", model, encoding="cp1250")).label == POLISH[0]
    assert "Unicode" not in caplog.text
    assert cli("classify", "data", "-m", model).stderr.count("is not Unicode") == 1


def test_the_encoding_of_label_and_truth_files_in_each_command(model):
    Path("names").write_text("\n".join(POLISH), "cp1250")
    Path("truth").write_text("red.png,żółw\nblue.png,łoś\n", "cp1250")
    given = ["--labels", "names", "--encoding", "cp1250"]
    assert records("data/red.png", "-m", model, *given)[0]["label"] == POLISH[0]
    cli("eval", "data", "-m", model, "--truth", "truth", "--min-top1", "1", *given)
    cli("convert", model, "-o", "named.onnx", *given)
    for arguments in ([model, *given], ["named.onnx"]):
        assert json.loads(cli("inspect", *arguments, "--json").stdout)["labels"]["names"] == POLISH


def test_an_encoding_meant_for_another_file_leaves_unicode_alone(model):
    Path("labels.txt").write_text("\n".join(POLISH), "utf-8")
    Path("truth").write_text("red.png,żółw\n", "cp1250")
    done = cli("eval", "data", "-m", model, "--truth", "truth", "--encoding", "cp1250")
    assert "0 żółw" in done.stdout
    assert "labels.txt is Unicode, so --encoding cp1250 does not apply" in done.stderr


@pytest.mark.parametrize(
    "encoding, complaint",
    [("ansi-ish", "unknown encoding"), ("hex", "unknown encoding"), ("utf-8", "not text in utf-8")],
)
def test_an_encoding_that_cannot_be_right(encoding, complaint, model):
    Path("labels.txt").write_text("\n".join(POLISH), "cp1250")
    assert complaint in cli("classify", "data", "-m", model, "--encoding", encoding, code=2).stderr


def test_a_long_truth_file_in_gbk(model):
    Path("labels.txt").write_text("正常\n不合格\n未知\n", "utf-8")
    Path("truth").write_text("data/red.png,正常\ndata/green.png,不合格\n" * 100, "gbk")
    done = cli("eval", "data", "-m", model, "--truth", "truth", "--min-top1", "1")
    assert "truth is not Unicode, and is read as gb18030" in done.stderr


def test_a_truth_file_that_repeats_two_characters(model):
    Path("labels.txt").write_text("猫\n狗\n鸟\n", "utf-8")
    Path("truth").write_text("data/red.png,猫\ndata/green.png,狗\n" * 100, "gbk")
    cli("eval", "data", "-m", model, "--truth", "truth", "--min-top1", "1")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_recipes_and_configs_as_editors_save_them(encoding, model):
    Path("recipe.toml").write_text(RECIPE, encoding, newline="\r")
    Path("config.json").write_text('{"id2label": {"0": "Bär", "1": "Löwe", "2": "x"}}', encoding)
    assert next(ic.classify("data/red.png", model, recipe="recipe.toml")).label == "Bär"


def test_a_quoted_format_version_is_not_blamed_on_the_release(model):
    Path("r.toml").write_text(f'format_version = "1"\n{RECIPE}', "utf-8")
    done = cli("classify", "data", "-m", model, "--recipe", "r.toml", code=2)
    assert "drop the quotes" in done.stderr


def test_ascii_is_read_without_the_slow_guess(model):
    Path("recipe.toml").write_text(RECIPE.replace("Größe", "Size"))
    Path("config.json").write_text(json.dumps({"id2label": {"0": "Bär", "1": "Löwe", "2": "x"}}))
    program = (
        "import sys, infer_cli as ic;"
        "labels = ic.Classifier('m.onnx', recipe='recipe.toml').labels;"
        "assert labels[0] == 'Bär' and 'chardet' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
