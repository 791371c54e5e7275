"""The export subprocess itself. Only one test imports the real PyTorch there."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from common import COMMAND, PHOTOS, on_path
from model_checks import refusal
from model_folders import WEIGHTS, lay_out, timm_config
from torch_support import assert_same_logits, export_environment, timm_network

import infer_cli as ic

pytestmark = pytest.mark.usefixtures("here", "cache_folder")

NOT_BUILT_IN = {
    "config.json": timm_config("a", architecture="densenet121"),
    "model.safetensors": WEIGHTS,
}


def test_two_runs_share_one_export_and_later_ones_need_no_pytorch(tmp_path):
    network = timm_network("test_byobnet")
    from timm.models._hub import save_for_hf

    save_for_hf(network, "m", safe_serialization=True)
    # `python -m` puts the working folder first on the path.
    own = ("timm.py", "torch/__init__.py", "models/__init__.py", "kernels.py")
    lay_out(".", dict.fromkeys(own, "raise SystemExit('my own file was imported')"))
    command = [*COMMAND, "classify", PHOTOS, "-m", "m"]
    env = os.environ | export_environment(tmp_path / "site")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen(command, env=env, **pipes) for _ in range(2)]
    (records, notes), (same_records, more_notes) = (run.communicate() for run in runs)
    assert [run.returncode for run in runs] == [0, 0], notes + more_notes
    assert records == same_records and len(records.splitlines()) == 3
    assert (notes + more_notes).count("exporting m to ONNX") == 1

    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "transformers"]))
import infer_cli
print(*(result.index for result in infer_cli.classify({str(PHOTOS)!r}, "m")))
print({{"onnx", "google.protobuf", "huggingface_hub"}} & set(sys.modules))
"""
    warm = subprocess.run([sys.executable, "-c", script], **pipes)
    indices = " ".join(record.split("\t")[1] for record in records.splitlines())
    assert (warm.stdout, warm.stderr) == (f"{indices}\nset()\n", "")
    assert_same_logits(ic.load("m"), network)


@pytest.mark.parametrize(
    "torch, words",
    [
        ("print('a last word', flush=True); os.abort()", "crashed (Abort"),
        ("print('a last word', flush=True); os._exit(3)", "(exit status 3): a last word"),
        ("os.kill(os.getpid(), 9)", "killed, probably for lack of memory"),
        ("os.write(1, b'\\xff' * 10**6); import cuda_12", "No module named 'cuda_12' (run pip"),
        ("raise RuntimeError('operator torchvision::nms does not exist')", "their builds match"),
    ],
)
def test_a_failure_there_is_one_error_here(torch, words, tmp_path, monkeypatch, capfd):
    no_core_file = "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    monkeypatch.syspath_prepend(
        lay_out(tmp_path / "site", {"torch.py": f"{no_core_file}\n{torch}"})
    )
    message = refusal(lay_out("m", NOT_BUILT_IN))
    assert message.startswith("cannot export m: ") and words in message
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("number, code", [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_it_ends_with_its_parent(number, code, tmp_path, cache_folder):
    stuck = "import pathlib, time; pathlib.Path('started').touch(); time.sleep(600)"
    env = os.environ | on_path(lay_out(tmp_path / "site", {"torch.py": stuck}))
    command = [*COMMAND, "inspect", lay_out("m", NOT_BUILT_IN)]
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, **restore) as run:
        while not Path("started").exists():
            assert run.poll() is None
            time.sleep(0.02)
        (child,) = psutil.Process(run.pid).children()
        run.send_signal(number)
        assert b"Traceback" not in run.communicate()[1] and run.returncode == code
    deadline = time.monotonic() + 20
    while is_alive(child):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    # Only a killed run leaves its unfinished entry, which the cache removes later.
    folders = [path.suffix for path in (cache_folder / "entries").iterdir() if path.is_dir()]
    assert folders == ([".part"] if number == signal.SIGKILL else [])


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
