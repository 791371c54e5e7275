"""Long jobs decode in worker processes, which may crash or be killed without harm to the run."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from common import BLUE, COMMAND, GREEN, RED, cat, cli, encoded, on_path, records, save_color
from PIL import Image

import infer_cli as ic
from infer_cli.preprocess.budget import BUDGETS, Budget
from infer_cli.runners.decoders import DecoderPool
from infer_cli.sources.source import BytesSource

pytestmark = pytest.mark.usefixtures("color_default")
COUNT = 210
EXPECTED = [number % 3 for number in range(COUNT)]

# As sitecustomize.py: a picture 13 pixels wide crashes its decoder, and one of 14 hangs it.
FAULTY_DECODER = """
import os, signal, time
from PIL import ImageFile
load = ImageFile.ImageFile.load
def faulty(image):
    if image.width == 13:
        os.kill(os.getpid(), signal.SIGSEGV)
    if image.width == 14:
        open("stuck", "w").close()
        time.sleep(600)
    return load(image)
ImageFile.ImageFile.load = faulty
print("a stray line")
"""


@pytest.fixture
def photos():
    for number in range(COUNT):
        save_color(f"in/{number:03}.png", (RED, GREEN, BLUE)[number % 3])


@pytest.fixture
def faulty(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DECODER)
    return on_path(tmp_path)


def workers_of(pid):
    return [p for p in psutil.Process(pid).children() if "decoder_process" in " ".join(p.cmdline())]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_records_are_those_of_short_jobs(photos):
    cat((300, 200)).save("in/005.png")
    Path("in/006.png").write_bytes(encoded(cat())[:900])
    Path("in/007.png").unlink(), os.symlink("nowhere", "in/007.png")
    names = sorted(map(str, Path("in").iterdir()))
    halves = records(*names[:100], "-k", "3", code=1) + records(*names[100:], "-k", "3")
    assert records("in", "-k", "3", code=1) == halves


def test_a_crashing_decoder_costs_one_file_and_no_run(photos, faulty):
    for number in (3, 4, 150):
        save_color(f"in/{number:03}.png", size=(13, 13))
    cli("classify", "in", "-o", "out.csv", "--threads", "2", code=1, env=faulty)
    rows = [line.split(",") for line in Path("out.csv").read_text().splitlines()[1:]]
    assert [n for n, row in enumerate(rows) if "crashed" in row[4]] == [3, 4, 150]
    assert all(int(row[1]) == EXPECTED[n] for n, row in enumerate(rows) if n not in (3, 4, 150))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_worker_outlives_its_parent_even_if_stuck(photos, faulty, number):
    save_color("in/100.png", size=(14, 14))
    command, quiet = [*COMMAND, "classify", "in", "--threads", "2"], subprocess.DEVNULL
    with subprocess.Popen(command, env=os.environ | faulty, stdout=quiet, stderr=quiet) as run:
        wait_until(Path("stuck").exists)
        workers = workers_of(run.pid)
        run.send_signal(number)
    assert len(workers) == 2
    wait_until(lambda: all(not p.is_running() or p.status() == "zombie" for p in workers))


def test_killed_workers_cost_no_file_and_closing_ends_them_all(photos):
    with ic.Classifier(os.environ["INFER_CLI_MODEL"], context=ic.Context(threads=2)) as classifier:
        assert [result.index for result in classifier.stream("in")] == EXPECTED
        workers = workers_of(os.getpid())
        assert len(workers) == 2
        for worker in workers:
            worker.kill()
        os.chdir("in")
        assert [result.index for result in classifier.stream(".")] == EXPECTED
        images = [Image.new("RGB", (9, 9), GREEN), Path("002.png").read_bytes()] * (COUNT // 2)
        assert [result.index for result in classifier.stream(images)] == [1, 2] * (COUNT // 2)
    assert not workers_of(os.getpid())


def test_workers_are_spared_ctrl_c_but_share_the_parents_session():
    """Linux schedules by session, so in one each they would starve the model's threads."""
    before = set(psutil.Process().children())
    pool = DecoderPool([], 2)
    workers = [child.pid for child in set(psutil.Process().children()) - before]
    places = [(os.getsid(pid), os.getpgid(pid)) for pid in workers]
    pool.close()
    assert (len(workers), places) == (2, [(os.getsid(0), pid) for pid in workers])


def test_a_program_needs_no_main_guard_even_under_spawn(photos):
    Path("program.py").write_text(
        "import multiprocessing, os, infer_cli\n"
        "multiprocessing.set_start_method('spawn')\n"
        "print('started')\n"
        "print([r.index for r in infer_cli.classify('in', os.environ['INFER_CLI_MODEL'])])\n"
    )
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"started\n{EXPECTED}\n", "")


def test_stdin_and_a_pipe_among_many_files(photos):
    os.mkfifo("pipe")
    threading.Thread(target=save_color, args=("pipe", BLUE), daemon=True).start()
    got = records("-", "pipe", "in", stdin=Path("in/001.png").read_bytes())
    assert [record["index"] for record in got] == [1, 2, *EXPECTED]


def test_workers_share_one_memory_budget(monkeypatch):
    monkeypatch.setitem(BUDGETS, "pixels", budget := Budget(8 << 20))
    with ic.Classifier(os.environ["INFER_CLI_MODEL"]) as classifier:
        pool = DecoderPool([preprocessor := classifier.spec.preprocessor], 1)
    small, large = (BytesSource("", data=encoded(Image.new("RGB", (n, n)))) for n in (9, 700))
    waiting = threading.Thread(target=pool.decode, args=([large], preprocessor))
    with budget.borrow(8 << 20):
        assert pool.decode([small], preprocessor)[0].shape == (3, 8, 8)
        waiting.start()
        waiting.join(0.5)
        assert waiting.is_alive()
    waiting.join(30)
    assert not waiting.is_alive()
    pool.close()
