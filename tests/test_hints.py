"""Each command that a hint gives is taken from the message, and run."""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from common import PHOTOS, ROOT, cli, color_model, on_path, save_color, save_model
from model_folders import classify, lay_out
from torch_support import assert_same_logits, seeded, timm_network

import infer_cli as ic
from infer_cli.errors import install_hint

pytestmark = pytest.mark.usefixtures("color_default")

COMMAND = re.compile(
    r"\b(?:infer-cli (?:{})|pip (?:un)?install|git lfs \w+|python -m [\w.]+|\w+-cli export"
    r"|(?:numpy|mindspore|timm|torch)\.[\w.]+(?=\())"
)
TESTED = {
    *(f"infer-cli {name}" for name in "classify convert devices inspect run serve".split()),
    *("pip install", "pip uninstall", "git lfs pull"),
    *("numpy.savez", "mindspore.export", "torch.save", "torch.zeros", "torch.onnx.export"),
    *("torch.jit.load", "torch.jit.trace", "torch.export.load"),
}


@pytest.fixture(scope="module")
def messages():
    """Every string in the source but the docstrings and the titles of reports."""
    found = []
    for path in (p for top in ("infer_cli", "models", "preprocess") for p in sources_in(top)):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            if ast.unparse(call.func) == "to_junit":
                skipped.update(ast.walk(call))
        constants = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in skipped)
        found += (value for value in constants if isinstance(value, str))
    return "\n".join(found)


def sources_in(folder):
    return (ROOT / folder).rglob("*.py")


def shell(command, env=None):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path} | (env or {})
    done = subprocess.run(command, shell=True, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done


def hinted(pattern, *arguments, **settings):
    """Return the part of a failing command's hint that a pattern's group matches."""
    hint = cli(*arguments, code=2, **settings).stderr.partition("hint: ")[2]
    return re.search(pattern, hint)[1]


def test_no_command_in_a_message_is_left_out_here(messages):
    names = re.findall(r"^  (\w+)  ", cli("--help").stdout, re.MULTILINE)
    assert set(re.findall(COMMAND.pattern.format("|".join(names)), messages)) == TESTED


def test_every_option_in_a_message_exists(messages):
    ours = re.sub(r"\bpip .*", "", messages)
    options = set(re.findall(r"(?<=\s)--[a-z][a-z0-9-]*[a-z0-9]\b(?![=-])", ours))
    documented = set(re.findall(r"--[\w-]+", (ROOT / "docs/commands.md").read_text()))
    assert "--resume" in options and options - documented <= {"--version"}


@pytest.mark.parametrize("name", ["my script.pt", "program.pt2"])
def test_exporting_a_program_of_pytorchs(name):
    import torch

    layers = torch.nn.Conv2d(3, 4, 8, 8), torch.nn.BatchNorm2d(4), torch.nn.AdaptiveAvgPool2d(1)
    network = seeded(torch.nn.Sequential(*layers, torch.nn.Flatten()))
    example = (torch.ones(1, 3, 224, 224),)
    with warnings.catch_warnings(action="ignore"):  # PyTorch is retiring TorchScript.
        if name.endswith(".pt2"):
            torch.export.save(torch.export.export(network, example), name)
        else:
            torch.jit.script(network).save(name)
        assert "never run" in cli("inspect", name, "--arch", "resnet18", code=2).stderr
        exec(hinted("`(.+)`", "inspect", name), {"torch": torch})
    assert_same_logits(ic.load("model.onnx"), network, batch=1)


def test_saving_only_the_weights(export_in_process):
    import torch

    model = timm_network("test_resnet")
    torch.save(model, "whole.pth")
    code = hinted("`(.+)`", "inspect", "whole.pth", "--arch", "test_resnet")
    exec(code, {"torch": torch, "model": model})
    assert_same_logits(ic.load("weights.pth", arch="test_resnet"), model)


def test_exporting_a_mindspore_checkpoint():
    mindspore = pytest.importorskip("mindspore")
    net, example = mindspore.nn.Dense(2, 3), mindspore.Tensor(np.float32([[1, 2]]))
    mindspore.save_checkpoint(net, "net.ckpt")
    call = hinted(r"run (mindspore.*)", "inspect", "net.ckpt")
    exec(call, {"mindspore": mindspore, "net": net, "example": example})
    (result,) = ic.Model.build(ic.load("model.mindir")).predict([example.asnumpy()])
    np.testing.assert_allclose(result, net(example).asnumpy(), 1e-5)


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_git_lfs_pull(here, monkeypatch):
    env = {"HOME": str(here), "XDG_CONFIG_HOME": str(here), "GIT_CONFIG_NOSYSTEM": "1"}
    lay_out("origin", {"m.onnx": color_model, "labels.txt": "red\ngreen\nblue\n"})
    commit = "git -c user.name=a -c user.email=a@example.com commit -m files"
    shell("git lfs install --skip-repo && git init origin", env)
    shell(f"cd origin && git lfs track m.onnx labels.txt && git add . && {commit}", env)
    shell(f"git clone {(here / 'origin').as_uri()} clone", env | {"GIT_LFS_SKIP_SMUDGE": "1"})
    monkeypatch.chdir("clone")
    command = hinted("with (git .*)", "inspect", "m.onnx")
    assert command in cli("classify", PHOTOS, "--labels", "labels.txt", code=2).stderr
    shell(command, env)
    assert classify("m.onnx")[0]["label"] == "red"


def test_installing_an_extra():
    """.ci/packaging runs the command, since that takes a clone and a package index."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    text = "".join(p.read_text() for top in ("infer_cli", "models") for p in sources_in(top))
    named = set(re.findall(r"""install_hint\(["'](\w+)""", text))
    assert {"crypto", "export"} <= named <= set(project["optional-dependencies"])
    command = re.search("run (.+) in a clone", install_hint("crypto"))[1]
    assert command in (ROOT / ".ci/packaging").read_text()


def empty_wheel(folder, name, release):
    info = f"{name.replace('-', '_')}-{release}"
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{info}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(f"{info}.dist-info/{file}", text)
        if name.startswith("onnxruntime"):
            wheel.writestr("onnxruntime/__init__.py", "raise ImportError('import numpy failed')")


def test_the_remedies_for_runtimes(here, messages):
    """pip works here on an environment of its own, and on empty packages of the right names."""
    for name, release in [("onnxruntime", 1), ("onnxruntime-cann", 1), ("numpy", 1), ("numpy", 2)]:
        empty_wheel(here, name, release)
    empty_wheel(here, "openvino", 1)
    shell("python -m venv --without-pip venv")
    pip = {"PIP_PYTHON": "venv/bin/python", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(here)}
    pip |= {"PIP_CONFIG_FILE": os.devnull, "PYTHONPATH": ""}
    (site,) = here.glob("venv/lib/*/site-packages")

    def installed():
        return sorted(path.stem for path in site.glob("*.dist-info"))

    def report(**settings):
        return json.loads(cli("devices", "--json", **settings).stdout)

    def remedy(listing, device):
        text = next(entry["remedy"] for entry in listing["devices"] if entry["device"] == device)
        return text.partition("run ")[2]

    shell("pip install onnxruntime onnxruntime-cann numpy", pip)
    broken = report(env=on_path(site))
    shell(remedy(broken, "cpu"), pip)
    assert installed() == ["numpy-1", "onnxruntime-1", "onnxruntime_cann-1"]
    shell(broken["problems"][0]["remedy"], pip)
    assert installed() == ["numpy-1", "onnxruntime_cann-1"]
    shutil.rmtree(site)
    shell("pip install onnxruntime", pip)
    shell(remedy(report(), "ascend"), pip)
    shell(re.search("pip install .*openvino", messages)[0], pip)
    assert installed() == ["numpy-1", "onnxruntime_cann-1", "openvino-1"]


def run_ours(command, *more):
    program, *arguments = shlex.split(command)
    assert program == "infer-cli"
    return cli(*arguments, *more)


def test_running_a_graph_that_is_no_classifier():
    save_model("twice.onnx", "(float[2] x) => (float[2] y) { y = Add(x, x) }")
    command = hinted(r"(infer-cli \w+)", "classify", PHOTOS, "-m", "twice.onnx")
    Path("in.npz").write_text("1 2")
    call = hinted("with (numpy.*)", "run", "twice.onnx", "in.npz", "-o", "out.npz")
    exec(call, {"numpy": np, "name": "in.npz", "array": np.float32([1, 2])})
    run_ours(command, "twice.onnx", "in.npz", "-o", "out.npz")
    assert np.load("out.npz")["output_0"].tolist() == [2, 4]


def test_making_a_baseline():
    save_color("photos/a.png")
    Path("baseline.jsonl").write_text("{}\n")
    command = hinted("with (.*)", "eval", "photos", "--baseline", "baseline.jsonl")
    run_ours(command.replace("FOLDER", "photos"))
    cli("eval", "photos", "--baseline", "baseline.jsonl")


def test_starting_a_recipe_from_what_inspect_prints():
    Path("recipe.toml").write_text("format_version = 1\n")
    message = cli("classify", PHOTOS, "--recipe", "recipe.toml", code=2).stderr
    command = re.search("infer-cli inspect MODEL", message)[0]
    printed = run_ours(command.replace("MODEL", os.environ["INFER_CLI_MODEL"])).stdout
    Path("recipe.toml").write_text(printed[printed.index("format_version") :])
    assert (
        cli("classify", PHOTOS, "--recipe", "recipe.toml").stdout == cli("classify", PHOTOS).stdout
    )


def test_choosing_what_to_check():
    listing = hinted(r"(infer-cli \w+)", "devices", "check", "auto")
    assert "cpu" in run_ours(listing).stdout
    options = hinted("try (.*)", "devices", "check", "cpu", "--only", "no-such-case")
    assert "operator/Conv" in cli("devices", "check", "cpu", *shlex.split(options)).stdout


def test_sorting_a_folder_into_itself():
    save_color("my photos/a.png")
    options = hinted("try (.*)", "classify", "my photos", "--sort-into", "my photos")
    cli("classify", "my photos", *shlex.split(options))
    assert Path("my photos/sorted/red/a.png").is_file()


def test_starting_the_service(tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "my own/s"
    arguments = ("classify", PHOTOS, "--device", f"service:{socket}")
    program, *options = shlex.split(hinted("with: (.*)", *arguments))
    with subprocess.Popen([sys.executable, "-m", program.replace("-", "_"), *options]) as service:
        try:
            while not socket.exists():
                assert service.poll() is None
                time.sleep(0.02)
            assert cli(*arguments).stdout == cli("classify", PHOTOS).stdout
        finally:
            service.kill()


def test_converting_to_an_older_version_of_the_format():
    model = ic.load(os.environ["INFER_CLI_MODEL"]).to_onnx()
    model.ir_version = 99
    Path("new.onnx").write_bytes(model.SerializeToString())
    command = hinted(r"(infer-cli \w+)", "classify", PHOTOS, "-m", "new.onnx")
    run_ours(command, "new.onnx", "-o", "old.onnx")
    assert classify("old.onnx")[0]["label"] == "red"
