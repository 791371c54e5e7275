"""`serve` and `--device service`, as real processes."""

import contextlib
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from category_support import tiny_pair
from common import (
    BLUE,
    COMMAND,
    CRASHING_DECODER,
    DATA,
    GREEN,
    PHOTOS,
    RED,
    cli,
    named_color_model,
    on_path,
    parse_jsonl,
    plugin,
    records,
    save_color,
    save_model,
)
from score_support import logit_model, save_logits

import infer_cli as ic
from infer_cli.devices.service import wire
from infer_cli.devices.service.client import Client
from infer_cli.server.pool import Blueprint, ModelPool, PrioritySemaphore

pytestmark = pytest.mark.usefixtures("color_default")

# The CPU, taking its time, and telling of each model that it prepares.
SLOW = """
    import sys, time
    from infer_cli.devices.cpu import Cpu, runtime

    run = runtime.OrtSession.run
    runtime.OrtSession.run = lambda self, inputs: (time.sleep(0.02), run(self, inputs))[1]

    class Driver(Cpu):
        def __init__(self, info):
            pass

        def prepare(self, graph, config, export_to=None):
            print("prepared", file=sys.stderr, flush=True)
            return super().prepare(graph, config, export_to)
"""


class Running:
    def __init__(self, path, *options, env=None):
        self.path, self.device = Path(path), f"service:{path}"
        self.option = ["--device", self.device]
        command = [*COMMAND, "serve", "--socket", path, *options]
        self.process = subprocess.Popen(
            command, stderr=subprocess.PIPE, env=os.environ | (env or {}), cwd="/", text=True
        )
        assert "is listening" in self.process.stderr.readline()

    def stop(self):
        """What it has said."""
        self.process.terminate()
        said = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == 0
        return said

    def status(self):
        return Client(ic.DeviceInfo(self.device)).call("status", {})[0]

    def raw(self):
        (connection := socket.socket(socket.AF_UNIX)).connect(str(self.path))
        return connection


@pytest.fixture
def serve(tmp_path_factory):
    started, path = [], tmp_path_factory.mktemp("s") / "private/s"

    def start(*options, path=path, **more):
        started.append(Running(path, *options, **more))
        return started[-1]

    yield start
    for service in started:
        service.process.kill()
        service.process.wait()


@pytest.fixture
def slow(tmp_path):
    return plugin(tmp_path / "site", "slow", SLOW)


def until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def many_images(count):
    for number in range(count):
        save_color(f"in/{number:03}.png", (RED, GREEN, BLUE)[number % 3])
    return [(f"in/{number:03}.png", number % 3) for number in range(count)]


def results():
    return [(r["path"], r.get("index")) for r in parse_jsonl(Path("out.jsonl").read_text())]


def begin_batch(service):
    command = ["classify", "in", "-o", "out.jsonl", "--batch-size", "1", *service.option]
    run = subprocess.Popen([*COMMAND, *command], stderr=subprocess.PIPE, text=True)
    until(lambda: os.path.exists("out.jsonl") and os.path.getsize("out.jsonl"))
    return run


def test_records_and_messages_are_the_same_as_in_process(serve, here):
    service = serve()
    shutil.copytree(DATA / "images", "in")
    save_color(os.fsdecode(b"in/not utf-8 \xff.png"))
    (here / "names.txt").write_text("\n".join(f"name {n}" for n in range(10)))
    lenet = DATA / "mindir/ms2.10_lenet.mindir"
    for options in (
        ["--format", "jsonl", "-k", "2", "--min-score", "0.5"],
        ["--format", "csv", "-m", lenet, "--labels", "names.txt", "--exact", "--max-bytes", "9k"],
        ["-m", lenet, "--recipe", "torchvision", "--background", "black", "--max-pixels", "2k"],
    ):
        command = ["classify", "in", "missing.png", "-", *options]
        stdin = (PHOTOS / "cat.jpg").read_bytes()
        local, served = (cli(*command, *more, stdin=stdin, code=1) for more in ([], service.option))
        assert (served.stdout, served.stderr) == (local.stdout, local.stderr)
    for mistake in (
        ["-m", "none.onnx"],
        ["-m", "tmp"],
        ["--recipe", "mindspor"],
        ["--min-score", "2"],
    ):
        assert "error" in cli("classify", "in", *mistake, *service.option, code=2).stderr


def test_the_client_imports_nothing_heavy(serve):
    save_color("a.png")
    Path("out.csv").write_text("")
    env, service = {"PYTHONPROFILEIMPORTTIME": "1"}, serve()
    done = cli("classify", "a.png", "-o", "out.csv", "--sort-into", "s", *service.option, env=env)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "infer_cli.devices.service.client" in imported
    assert not imported & {"numpy", "onnxruntime", "onnx", "PIL", "pickle"}
    assert Path("s/red/a.png").exists()


def test_it_hosts_openvino(serve):
    pytest.importorskip("infer_cli.devices.openvino.library")
    save_color("a.png")
    done = cli("classify", "a.png", *serve("--device", "openvino").option)
    assert "\tred\t" in done.stdout
    assert "running on openvino in the service" in done.stderr


def test_it_is_a_device_like_any_other(serve):
    service = serve()
    assert " 0 failed" in cli("devices", "check", service.device).stdout
    save_color("truth/red/a.png")
    cli("eval", "truth", "--min-top1", "1", "--report", "r.html", *service.option)
    cli("classify", "truth", "--report", "r.html", *service.option)
    found = json.loads(
        cli("bench", "--seconds", "0.05", "--profile", "--json", *service.option).stdout
    )
    assert "Gemm" in [entry["operator"] for entry in found["runs"][0]["operators"]]
    text = """(float[N,2] x, string[2] s) => (seq(map(int64,float)) y, string[2] t) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[4,5]>(x)  t = Identity(s) }"""
    model = ic.Model.build(ic.load(save_model("z.onnx", text)), ic.Context(service.device))
    y, t = model.predict([[[1.0, 2.0]], np.array(["a", "é"], object)])
    assert (y, t.tolist()) == ([{4: 1, 5: 2}], ["a", "é"])


def test_it_hosts_a_plugin_and_says_so(serve):
    service = serve("--device", "example", "--precision", "fp16")
    save_color("a.png")
    assert (
        "example cannot run 1 of 4 nodes"
        in cli("classify", "a.png", *service.option, code=2).stderr
    )
    done = cli("classify", "a.png", "--device", f"{service.device},cpu")
    assert "running on cpu, because" in done.stderr
    done = cli(
        "classify", PHOTOS / "espresso.jpg", "-m", "resnet18", "-o", "out.jsonl", *service.option
    )
    assert f"running on example in the {service.device}" in done.stderr
    settings = json.loads(Path("out.jsonl.state").read_text().splitlines()[0])["settings"]
    assert (settings["device"], settings["precision"], results()[0][1]) == ("example", "fp16", 967)


def test_a_list_of_devices_can_be_hosted(serve):
    service = serve("--device", "example,cpu")
    assert "0 failed" in cli("devices", "check", service.device, "--only", "operator/").stdout


def test_files_that_only_the_client_can_open(serve):
    save_color("a.png")
    (record,) = records("a.png", "--labels", "/dev/stdin", *serve().option, stdin=b"x\ny\nz\n")
    assert record["label"] == "x"


def test_without_a_service_a_list_goes_on(tmp_path):
    save_color("a.png")
    assert "infer-cli serve" in cli("classify", "a.png", "--device", "service", code=2).stderr
    assert "running on cpu" in cli("classify", "a.png", "--device", "service,cpu").stderr


def test_only_the_owner_can_reach_it(serve, tmp_path):
    service = serve()
    assert stat.S_IMODE(service.path.stat().st_mode) == 0o600
    assert stat.S_IMODE(service.path.parent.stat().st_mode) == 0o700
    assert not psutil.Process(service.process.pid).net_connections("inet")
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o777)
    assert "other users can write" in cli("serve", "--socket", shared / "s", code=2).stderr


def test_the_default_and_a_very_long_socket(serve, tmp_path, monkeypatch):
    save_color("a.png")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / ("long" * 30)))
    (tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setenv("INFER_CLI_DEVICE", "service")
    serve(path="")
    assert records("a.png")[0]["label"] == "red"


def test_only_a_stale_socket_is_cleared(serve):
    first = serve()
    assert "already listening" in cli("serve", "--socket", first.path, code=2).stderr
    first.process.kill()
    first.process.wait()
    assert first.path.exists()
    serve().stop()
    assert not first.path.exists()
    first.path.write_text("mine")
    assert "not a socket" in cli("serve", "--socket", first.path, code=2).stderr
    assert first.path.read_text() == "mine"


def test_models_stay_warm_and_changes_are_noticed(serve, slow, here):
    service = serve("--device", "slow", env=slow)
    save_color("a.png")

    def label():
        return records("a.png", "-m", "m.onnx", *service.option)[0]["label"]

    before = os.stat(named_color_model(here))
    assert [label(), label()] == ["red", "red"]
    named_color_model(here, labels=("rot", "green", "blue"))
    os.utime("m.onnx", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.path.getsize("m.onnx") == before.st_size
    assert label() == "rot"
    save_model("m.onnx", "(float[N,3,8,8] x) => (float[N,3,1,1] y) { y = GlobalAveragePool(x) }")
    assert label() == "0"
    Path("labels.txt").write_text("a\nb\nc\n")
    assert label() == "a"
    assert service.stop().count("prepared") == 4


def test_the_memory_cap_holds(serve):
    service, models = serve("--max-memory", "40M"), []
    for number in range(5):
        text = "(float[1] x) => (float[2000000] y) { y = Add(x, w) }"
        graph = ic.load(
            save_model(f"{number}.onnx", text, w=np.full(2_000_000, number, np.float32))
        )
        models.append(ic.Model.build(graph, ic.Context(service.device)))
    with ThreadPoolExecutor(5) as pool:  # Those that were dropped are prepared again.
        sums = pool.map(lambda n: models[n % 5].predict([[1.0]])[0][-1], range(20))
        assert list(sums) == [1, 2, 3, 4, 5] * 4
    huge = ["--batch-size", "2000", *service.option]
    assert "--batch-size" in cli("classify", PHOTOS, *huge, code=2).stderr
    status = service.status()
    assert (status["models"], status["memory"] <= 40e6) == (2, True)
    assert (
        "--max-memory" in cli("classify", PHOTOS, "-m", "resnet18", *service.option, code=2).stderr
    )


def test_clients_that_die_stall_or_talk_nonsense_leave_nothing(serve, slow):
    service = serve("--device", "slow", "--threads", "1", env=slow)
    expected = many_images(300)
    records("in/000.png", *service.option)
    process = psutil.Process(service.process.pid)
    until(lambda: not process.net_connections("unix")[1:])
    before = process.num_fds(), process.num_threads()

    (stalled := begin_batch(service)).send_signal(signal.SIGSTOP)
    with contextlib.ExitStack() as held:
        for data in (
            b"",
            b"\0\0",
            b"\0\0\0\x09{",
            b"\xff\xff\xff\xff",
            b"\0\0\0\x02[]",
            b"GET / HTTP/1.1",
        ):
            held.enter_context(service.raw()).sendall(data)
        assert [(r["path"], r["index"]) for r in records("in", *service.option)] == expected
    stalled.kill()
    stalled.wait()
    until(lambda: (process.num_fds(), process.num_threads()) == before)


def test_bad_requests_get_an_answer(serve):
    service = serve()
    channel = wire.Channel(service.raw(), wire.new_region())
    channel.send({"op": "hello", "version": 99})
    assert "version 1" in channel.receive(60)[0]["error"]
    client = Client(ic.DeviceInfo(service.device))
    for op, request in (("unknown", {}), ("run", {"handle": 7}), ("open", {"choices": 3})):
        with pytest.raises(ic.DeviceError, match="could not do"):
            client.call(op, request)
    data = b'{"op": "status", "sizes": [1000000000]}'
    client._idle[0].socket.sendall(len(data).to_bytes(4) + data)
    assert "more shared memory" in client._idle[0].receive(60)[0]["error"]
    assert service.status()["status"] == "available"


@pytest.mark.parametrize("again", ["service", "cpu"])
def test_a_run_resumes_after_the_service_died(serve, slow, tmp_path, again):
    (tmp_path / "site/sitecustomize.py").write_text("import slow_driver")
    service, expected = serve(env=slow), many_images(200)
    run = begin_batch(service)
    service.process.kill()
    said = run.communicate(timeout=60)[1]
    assert (run.returncode, "lost the service" in said, "--resume" in said) == (2, True, True)
    assert results() == expected[: len(results())] != expected
    cli(
        "classify",
        "in",
        "-o",
        "out.jsonl",
        "--resume",
        *(serve().option if again == "service" else []),
    )
    assert results() == expected


def test_a_file_that_crashed_the_service_is_not_sent_again(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(CRASHING_DECODER)
    env, expected = on_path(tmp_path), many_images(6)
    save_color("in/003.png", size=(13, 13))
    command = ["classify", "in", "-o", "out.jsonl", "--resume"]
    cli(*command, *serve(env=env).option, code=2)
    cli(*command, *serve(env=env).option, env=env, code=1)
    assert results() == [*expected[:3], ("in/003.png", None), *expected[4:]]


@pytest.mark.parametrize("seconds, code", [("60", 0), ("0", 2)])
def test_sigterm_drains(serve, slow, seconds, code):
    service, expected = serve("--device", "slow", "--drain", seconds, env=slow), many_images(200)
    idle, run = Client(ic.DeviceInfo(service.device)), begin_batch(service)
    service.stop()
    assert not service.path.exists()
    assert run.wait(60) == code
    assert results() == expected[: 200 if code == 0 else len(results())]
    with pytest.raises(ic.DeviceError, match="lost the service"):
        idle.call("status", {})


def test_the_highest_priority_goes_first():
    turns, order = PrioritySemaphore(1), []

    def wait(name, priority):
        with turns.turn(priority):
            order.append(name)

    asking = list(enumerate(["low", None, "high", "low", "medium", "high"]))
    with ThreadPoolExecutor(6) as pool, turns.turn("low"):
        for number, priority in asking:
            pool.submit(wait, number, priority)
            until(lambda number=number: len(turns._waiting) == number + 1)
    assert order == [2, 5, 1, 4, 0, 3]


def test_a_clients_priority_reaches_the_service(serve, tmp_path):
    spy = "from infer_cli.server.pool import PrioritySemaphore as S; import sys; turn = S.turn\n"
    spy += "S.turn = lambda self, p: (print(p, file=sys.stderr), turn(self, p))[1]"
    (tmp_path / "sitecustomize.py").write_text(spy)
    service = serve(env=on_path(tmp_path))
    save_color("truth/red/a.png")
    cli("classify", "truth", "--priority", "high", *service.option)
    cli("eval", "truth", "--priority", "low", *service.option)
    assert list(dict.fromkeys(service.stop().split())) == ["high", "low"]


def test_the_pool_never_closes_what_is_in_use_or_passes_its_cap():
    pool, alive, lock = ModelPool(10), set(), threading.Lock()

    class Thing:
        def __init__(self, size):
            self.size = size
            if size == 6:
                raise ic.ModelError("it cannot be built")
            with lock:
                alive.add(self)
                assert sum(thing.size for thing in alive) <= 10

        def close(self):
            with lock:
                alive.remove(self)

    def use(size):
        with (
            contextlib.suppress(ic.ModelError),
            pool.use(Blueprint(size, size, lambda: Thing(size))) as thing,
        ):
            time.sleep(0.0005)
            assert thing in alive

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(use, np.random.default_rng(0).integers(1, 11, 1500).tolist(), timeout=120))
    assert sorted(pool.sizes()) == sorted(thing.size for thing in alive)


@pytest.mark.gpu
def test_a_card_behind_the_service_gives_its_own_records(serve):
    service, model = serve("--device", "cuda"), DATA / "mindir/ms2.10_resnet.mindir"
    served, direct = (
        records(PHOTOS, DATA / "images", "-m", model, "-k", "3", "--device", device, code=1)
        for device in (service.device, "cuda")
    )
    assert served == direct
    service.stop()


def test_words_and_groups_come_from_the_clients_folder(serve, here):
    tiny_pair(here / "pair")
    Path("classes.txt").write_text("dog\nfox\ncats")
    Path("groups.toml").write_text("[groups]\ncanine = ['dog', 'fox']")
    options = [PHOTOS, "-m", "pair", "--classes-file", "classes.txt", "--groups", "groups.toml"]
    service = serve()
    assert records(*options, *service.option) == (found := records(*options))
    assert {record["label"] for record in found} <= {"canine", "other"} and "unsure" in found[0]
    Path("groups.toml").write_text("[groups]\nwild = ['fox']")
    assert records(*options, *service.option) == records(*options) != found


def test_thresholds_go_through_the_service(serve, here):
    service = serve()
    for outputs, logits in ((1, [0.5]), (3, [2, -1, 1])):
        model = logit_model(f"{outputs}.onnx", outputs, "Sigmoid")
        options = [save_logits("a.png", *logits), "-m", model]
        found = [records(*options, "--threshold", limit) for limit in ("0.6", "0.8")]
        assert found[0] != found[1]
        assert [
            records(*options, "--threshold", x, *service.option) for x in ("0.6", "0.8")
        ] == found
