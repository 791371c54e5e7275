import base64
import gzip
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from common import (
    GREEN,
    MEAN,
    ROOT,
    STD,
    cli,
    color_model,
    named_color_model,
    need_opencl,
    records,
    save_color,
    softmax,
)
from safetensors.numpy import save_file

PAGES = runpy.run_path(ROOT / "docs/generate.py")["PAGES"]
DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def block(page, language):
    return blocks(page, language)[0]


@pytest.mark.parametrize("name", PAGES)
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == PAGES[name](), "run make docs"


@pytest.mark.parametrize("page", DOCS, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert page.name in (ROOT / "README.md").read_text() or page.name == "README.md"


def test_links_to_headings_lead_to_one():
    for page in DOCS:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
            headings = re.findall(
                r"(?m)^#+ (.*)", (page.parent / (target or page.name)).read_text()
            )
            anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{page.name} links to {target}#{anchor}"


@pytest.mark.parametrize(
    "page, number, start",
    [
        ("README.md", 0, "espresso\n"),
        ("docs/python.md", 0, "967 espresso"),
        ("docs/python.md", 1, "967\n"),
    ],
)
def test_the_python_examples_run(page, number, start, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(blocks(page, "python")[number])
    assert capsys.readouterr().out.startswith(start)


def test_each_extension_is_one_module_and_one_line(tmp_path, here):
    """Paste the five examples into a copy of the source, and use them all."""
    shutil.copytree(ROOT / "infer_cli", tmp_path / "infer_cli")
    examples = blocks("docs/architecture.md", "python")
    assert len(examples) == 10
    for module, entry in zip(examples[::2], examples[1::2]):
        path = re.match(r"# (?:infer_cli/)?(.*)", module)[1]
        (tmp_path / "infer_cli" / path).write_text(module)
        name, path, line = re.fullmatch(
            r"# In (\w+), in (?:infer_cli/)?(.*)\n(.*\n)", entry
        ).groups()
        table = tmp_path / "infer_cli" / path
        before, start, after = re.split(rf"(?m)^({name} = .\n)", table.read_text())
        table.write_text(f"{before}{start}    {line}{after}")

    Path("m.gz").write_bytes(gzip.compress(named_color_model(here).read_bytes()))
    Path("tiny").mkdir()
    Path("tiny/config.json").write_text('{"model_type": "tiny_net"}')
    weights = np.eye(3, dtype=np.float32)
    save_file(
        {"stem.weight": weights[:, :, None, None], "classifier.weight": weights},
        "tiny/model.safetensors",
    )
    url = (
        "data:image/png;base64,"
        + base64.b64encode(save_color("a.png", GREEN).read_bytes()).decode()
    )
    env = {"PYTHONPATH": str(tmp_path)}
    assert cli("classify", url, "-m", "m.gz", "--format", "label", env=env).stdout == "green\n"
    (record,) = records("a.png", "-m", "tiny", "--scores", "percent", env=env)
    logits = np.maximum(0, (np.array(GREEN) - MEAN) / STD)
    assert (record["index"], record["score"]) == (1, pytest.approx(100 * softmax(logits)[1], 1e-4))


def test_the_operator_example_runs(capsys):
    need_opencl()
    exec(block("docs/opencl.md", "python"))
    assert capsys.readouterr().out == "2.0\n"


def test_the_example_recipe_loads(tmp_path):
    (tmp_path / "r.toml").write_text(block("docs/preprocessing.md", "toml"))
    model = color_model(tmp_path / "m.onnx", "N,3,224,224")
    assert "pillow-bicubic" in cli("inspect", model, "--recipe", tmp_path / "r.toml").stdout


def test_the_github_actions_gate_runs(color_default, here, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    steps = yaml.safe_load(block("docs/eval.md", "yaml"))["jobs"]["gate"]["steps"]
    (command,) = (step["run"] for step in steps if step.get("run", "").startswith("infer-cli"))
    save_color("validation/red/a.png")
    (here / "summary.md").write_text("earlier\n")
    cli(*shlex.split(command.replace("$GITHUB_STEP_SUMMARY", "summary.md"))[1:])
    assert re.match("earlier\n## .*: passed", (here / "summary.md").read_text())
