"""The source's structure: imports point one way, and only sources/ touches an input's storage."""

import ast
import builtins
import graphlib
import os
import re
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from common import GREEN, ROOT, cli, save_color

# From the top down. A package may import only those on later lines, and those beside it.
LAYERS = [
    {"__init__", "__main__", "driver"},
    {"cli"},
    {"evaluation", "optimizing", "teaching", "bench", "server", "conformance", "ops"},
    {"jobs"},
    {"runners"},
    {"precision"},
    {"sources"},
    {"spec"},
    {"devices"},
    {"models"},
    {"formats"},
    {"preprocess"},
    {"support"},
    {"errors"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def source_files():
    """Each module's file, by its name as a tuple, such as ("jobs", "job")."""
    files = {}
    for folder, prefix in (
        ("infer_cli", ()),
        ("models", ("models",)),
        ("preprocess", ("preprocess",)),
    ):
        for path in (ROOT / folder).rglob("*.py"):
            files[(*prefix, *path.relative_to(ROOT / folder).with_suffix("").parts)] = path
    return files


def imports_of(text, modules):
    """The modules of ours that are imported anywhere in the text, or named as "module:Class"."""
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names += re.findall(r"^(infer_cli\.[\w.]+)(?::\w+)?$", node.value)
    found = set()
    for top, *parts in (name.split(".") for name in names):
        prefixes = (tuple(parts[:length]) for length in range(len(parts), -1, -1))
        candidates = (m for prefix in prefixes for m in (prefix, (*prefix, "__init__")))
        if top == "infer_cli":
            found.add(next(module for module in candidates if module in modules))
    return found


def upward(imports):
    pairs = ((module, target) for module, targets in imports.items() for target in targets)
    return [(a, b) for a, b in pairs if DEPTH[b[0]] < DEPTH[a[0]]]


def cycle_in(imports):
    """A cycle among the modules and subfolders of any one folder. Every module cycle makes one."""
    siblings = defaultdict(set)
    for module, targets in imports.items():
        for target in targets - {module}:
            shared = next(n for n, (a, b) in enumerate(zip(module, target)) if a != b)
            siblings[module[: shared + 1]].add(target[: shared + 1])
    try:
        graphlib.TopologicalSorter(siblings).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def imports():
    files = source_files()
    found = {name: imports_of(path.read_text(), files) for name, path in files.items()}
    # The cache only hashes these packages' files.
    found["support", "cache"] -= {("formats", "__init__"), ("models", "__init__")}
    return found


def test_imports_point_down(imports):
    assert ("jobs", "job") in imports["jobs", "classifier"]
    assert upward(imports) == []


def test_there_is_no_cycle_between_modules_or_folders(imports):
    assert cycle_in(imports) is None


def test_the_checks_see_imports_in_functions_and_in_tables():
    modules = dict.fromkeys(
        [("cli", "main"), ("jobs", "a"), ("jobs", "x", "b"), ("jobs", "x", "c")]
    )
    texts = {
        ("jobs", "a"): "def f():\n    from infer_cli.jobs.x import b",
        ("jobs", "x", "c"): "TABLE = ['infer_cli.jobs.a:A']\nimport infer_cli.cli.main",
    }
    imports = {name: imports_of(text, modules) for name, text in texts.items()}
    assert upward(imports) == [(("jobs", "x", "c"), ("cli", "main"))]
    assert set(cycle_in(imports)) == {("jobs", "a"), ("jobs", "x")}


def test_few_modules_lie_loose():
    assert len(list((ROOT / "infer_cli").glob("*.py"))) <= 8


def test_the_tests_mirror_the_source():
    packages = {name[0] for name in source_files() if len(name) > 1}
    folders = {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}
    assert folders == packages


def test_only_sources_touches_an_inputs_storage(color_default, here, monkeypatch):
    save_color("in/red/a.png")
    save_color("in/green/b.png", GREEN)
    Path("list").write_text("in/red/a.png\n")
    Path("truth.csv").write_text("path,label\nred/a.png,red\n")
    touching = set()

    def watched(function):
        def call(path, *arguments, **keywords):
            if not isinstance(path, int) and re.search(r"(^|/)in/", os.fsdecode(path)):
                frame = sys._getframe()
                while not re.match(r"infer_cli\.(?!support)", frame.f_globals["__name__"]):
                    frame = frame.f_back
                touching.add(frame.f_globals["__name__"].split(".")[1])
            return function(path, *arguments, **keywords)

        return call

    for name in ("open", "stat", "lstat", "scandir", "link", "symlink"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    monkeypatch.setattr(builtins, "open", watched(open))
    for mode in ("copy", "link", "symlink"):
        sorting = ["--sort-into", mode, "--sort-mode", mode]
        cli("classify", "in", "-o", "out.csv", "--resume", "--report", "page.html", *sorting)
    cli("classify", "in/green/b.png", "--files-from", "list", "-o", "other.jsonl")
    cli("eval", "in", "--truth", "truth.csv", "--baseline", "out.csv", "--report", "page.html")
    cli("preprocess", "in/red/a.png", "-o", "a.npy")
    cli("bench", "in", "--seconds", "0.01")
    assert touching == {"sources"}
