import re
import runpy
import shlex

import pytest
import yaml
from common import ROOT, cli, color_model, need_opencl, save_color

PAGES = runpy.run_path(ROOT / "docs/generate.py")["PAGES"]
DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("name", PAGES)
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == PAGES[name](), "run make docs"


@pytest.mark.parametrize("page", DOCS, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert page.name in (ROOT / "README.md").read_text() or page.name == "README.md"


def test_the_python_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(block("docs/python.md", "python"))
    assert capsys.readouterr().out.startswith("967\n")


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
