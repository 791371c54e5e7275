"""The commands, as processes: records, exit codes and signals."""

import base64
import codecs
import csv
import io
import json
import os
import pty
import re
import resource
import signal
import subprocess
import sys
import time
import tomllib

import numpy as np
import onnx
import onnxruntime
import pytest
from common import (
    BLUE,
    COMMAND,
    GREEN,
    MEAN,
    PHOTOS,
    RED,
    STD,
    cat,
    cli,
    color_model,
    named_color_model,
    parse_jsonl,
    records,
    save_color,
    save_model,
    softmax,
)
from PIL import Image

import infer_cli as ic
from infer_cli.spec import export
from infer_cli.spec.options import ModelOptions

SCORES = softmax((np.array(RED) - MEAN) / STD)
ODD_NAMES = [
    "-dash",
    "=SUM(1)",
    "'quote",
    'a,"b"',
    "new\nline",
    "tab\t",
    "\x1b[31m",
    "back\\x41\\n",
]
ODD_NAMES += ["사진 é", "caf\udce9", "\u202egnp", "\x9b0m"]


@pytest.fixture(autouse=True)
def _model(tmp_path, color_default):
    named_color_model(tmp_path, labels=["red", "green, mostly", "blue"])


@pytest.fixture
def mixed(here):
    save_color("in/a.png")
    (here / "in/b.jpg").write_bytes((PHOTOS / "cat.jpg").read_bytes()[:9000])
    save_color("in/c.png", GREEN)


def test_report_5_one_bad_file_fails_alone_in_jsonl(mixed):
    done = cli("classify", "in", "missing.png", "--format", "jsonl", "-k", "2", code=1)
    a, b, c, missing = parse_jsonl(done.stdout)
    top = [{"index": 0, "label": "red", "score": pytest.approx(SCORES[0], 1e-5)}]
    top.append({"index": 2, "label": "blue", "score": pytest.approx(SCORES[2], 1e-5)})
    assert a == {"path": "in/a.png", **top[0], "top": top}
    error = "truncated JPEG: the data ends before the picture does"
    assert b == {"path": "in/b.jpg", "error": error, "error_kind": "truncated"}
    assert (c["index"], missing["error_kind"]) == (1, "not_found")
    assert done.stderr == f"error: in/b.jpg: {error}\nerror: missing.png: no such file\n"


def test_csv(mixed, here):
    assert cli("classify", "in", "-o", "out.csv", "-k", "2", code=1).stdout == ""
    header, a, b, c = csv.reader(io.StringIO((here / "out.csv").read_text()))
    assert ",".join(header) == "path,index,label,score,error,index_2,label_2,score_2"
    assert a == ["in/a.png", "0", "red", f"{SCORES[0]:.6g}", "", "2", "blue", f"{SCORES[2]:.6g}"]
    assert b == ["in/b.jpg", "", "", "", b[4] or "an error", "", "", ""]
    assert c[:3] == ["in/c.png", "1", "green, mostly"]


def test_text_in_a_pipe_and_mindspores_lines(mixed):
    lines = cli("classify", "in", code=1).stdout.splitlines()
    assert (len(lines), lines[0]) == (2, f"in/a.png\t0\tred\t{SCORES[0]:.4f}")
    expected = "Image: ./in/a.png infer result: 0\nImage: ./in/c.png infer result: 1\n"
    assert cli("classify", "./in", "--format", "mindspore", code=1).stdout == expected


def test_text_is_aligned_on_a_terminal():
    save_color("a.png")
    save_color("longer.png", GREEN)
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, "classify", "a.png", "longer.png"], stdout=theirs, check=True)
    first, second = os.read(ours, 4096).decode().splitlines()
    assert first == f"a.png       0  red            {SCORES[0]:.4f}"
    assert second.startswith("longer.png  1  green, mostly  0.")


def test_stdin_and_a_named_pipe(here):
    data = save_color("a.png", BLUE).read_bytes()
    assert [(r["path"], r["index"]) for r in records("-", stdin=data)] == [("-", 2)]
    assert records("/dev/stdin", stdin=data)[0]["index"] == 2


@pytest.mark.parametrize(
    "options", [[], ["--threads", "1"], ["--threads", "5", "--batch-size", "7"]]
)
def test_order_is_kept(options):
    names = sorted(f"d{n % 3}{'./-0'[n % 4]}{n}.png" for n in range(300))
    for number, name in enumerate(names):
        save_color(name, (RED, GREEN, BLUE)[number % 3], (900, 900) if number % 50 == 0 else (8, 8))
    got = [(r["path"], r["index"]) for r in records(".", *options)]
    assert got == [(f"./{name}", number % 3) for number, name in enumerate(names)]


def test_report_12_what_a_walk_takes(here):
    for name in [
        "A.JPG",
        "b.Png",
        "._A.JPG",
        ".hidden/c.png",
        "__MACOSX/d.png",
        "Thumbs.db",
        "notes.txt",
        "sub/e.webp",
    ]:
        save_color(f"in/{name}")
    (here / "in/sub/loop").symlink_to("..")
    (here / "in/self.png").symlink_to("self.png")
    (here / "in/link.png").symlink_to("b.Png")
    os.mkfifo("in/pipe.jpg")
    done = cli("classify", "in/", "in/._A.JPG", "in/notes.txt", "--format", "jsonl", code=1)
    found = {r["path"].removeprefix("in/"): "error" in r for r in parse_jsonl(done.stdout)}
    assert list(found) == [
        "A.JPG",
        "b.Png",
        "link.png",
        "self.png",
        "sub/e.webp",
        "._A.JPG",
        "notes.txt",
    ]
    assert [name for name, failed in found.items() if failed] == ["self.png"]
    assert "passed over 6 files" in done.stderr


def test_an_unreadable_folder_is_reported(monkeypatch):
    for name in ("in/a/1.png", "in/b/2.png"):
        save_color(name)
    scandir = os.scandir

    def locked(path):
        if os.fsdecode(path) == "in/a":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", locked)
    results = ic.classify("in", os.environ["INFER_CLI_MODEL"])
    assert [(r.path, r.error_kind) for r in results] == [
        ("in/a", "unreadable"),
        ("in/b/2.png", None),
    ]


def test_report_11_any_name_stays_text_and_can_be_turned_back():
    names = [str(save_color(f"{name}.png")) for name in ODD_NAMES]
    raw = [os.fsencode(name) for name in names]
    save_color("bad\x1b[2J.png").write_bytes(b"")
    outputs = {}
    for format in ("jsonl", "csv", "text", "mindspore"):
        done = cli(
            "classify",
            "--format",
            format,
            "--",
            *names,
            "bad\x1b[2J.png",
            code=1,
            env={"LC_ALL": "C"},
        )
        assert not re.search("[\x1b\x9b\u202e]", done.stdout + done.stderr)
        outputs[format] = done.stdout

    found = parse_jsonl(outputs["jsonl"])[:-1]
    assert [
        base64.b64decode(r["path_bytes"]) if "path_bytes" in r else r["path"].encode()
        for r in found
    ] == raw
    lines = outputs["text"].split("\n")[:-1]
    assert [codecs.escape_decode(line.split("\t")[0].encode())[0] for line in lines] == raw
    cells = [row[0] for row in csv.reader(io.StringIO(outputs["csv"]))][1:-1]
    assert not any(cell.startswith(("=", "-")) for cell in cells)
    unescaped = (
        re.sub(rb"\\x(..)", lambda m: bytes.fromhex(m[1].decode()), c.removeprefix("'").encode())
        for c in cells
    )
    assert list(unescaped) == raw
    assert outputs["mindspore"].count("\n") == len(names)


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        (["classify"], "Missing argument"),
        (["classify", "nowhere"], "there is no nowhere"),
        (["classify", "empty"], "no images found"),
        (["classify", "a.png", "-k", "0"], "--top-k"),
        (["classify", "a.png", "-o", "out.xlsx"], "cannot tell the format"),
        (["classify", "a.png", "-o", "no/out.csv"], "cannot write no/out.csv"),
        (["classify", "a.png", "-o", "/dev/full", "--format", "text"], "No space left"),
        (["classify", "a.png", "-o", "a.png", "--format", "csv"], "would overwrite"),
        (["classify", "a.png", "-m", "nothing.onnx"], "no model named"),
        (["classify", "a.png", "--labels", "nothing"], "cannot read the label file"),
        (["classify", "a.png", "--recipe", "torchvisoin"], "did you mean 'torchvision'"),
        (["classify", "a.png", "--background", "mauvish"], "not a colour"),
        (["classify", "a.png", "--max-pixels", "many"], "not an amount"),
        (["classify", "a.png", "-o", "new/", "--format", "csv"], "names a folder"),
        (["classify", "a.png", "--sort-mode", "link"], "needs --sort-into"),
        (["classify", "a.png", "--device", "gpu"], "use cuda"),
        (["preprocess", "empty", "-o", "b.png"], "is a folder"),
        (["preprocess", "a.png", "-o", "a.png"], "would overwrite"),
        (["preprocess", "a.png", "-o", "a.jpg"], "end it in .npy or .png"),
        (["run", "../m.onnx", "a.png", "-o", "out.npz"], "not an .npz"),
        (["convert", "../m.onnx", "-o", "../m.onnx"], "would overwrite"),
    ],
)
def test_a_run_that_cannot_start_exits_2(arguments, complaint, here):
    before = save_color("a.png").read_bytes()
    (here / "empty").mkdir()
    done = cli(*arguments, code=2)
    assert complaint in done.stderr
    assert (done.stdout, (here / "a.png").read_bytes()) == ("", before)


def test_a_dash_is_never_written_as_a_file(here):
    model = os.environ["INFER_CLI_MODEL"]
    assert records(PHOTOS, "-o", "-") == records(PHOTOS)
    for command in (
        ["classify", PHOTOS, "--report"],
        ["eval", PHOTOS, "-o"],
        ["convert", model, "-o"],
        ["optimize", model, PHOTOS, "-o"],
    ):
        assert "not stdin or stdout" in cli(*command, "-", code=2).stderr
    assert os.listdir() == []
    cli("convert", model, "-o", "./-")
    assert os.listdir() == ["-"]


def test_the_limits_are_adjustable():
    save_color("a.png", size=(100, 100))
    for option, low, high in (("--max-pixels", "9999", "10k"), ("--max-bytes", "20", "1MiB")):
        assert records("a.png", option, low, code=1)[0]["error_kind"] == "too_large"
        assert records("a.png", option, high)[0]["index"] == 0


def long_run(*options, **more):
    cat((400, 300)).save("a.png")
    return subprocess.Popen(
        [*COMMAND, "classify", *["a.png"] * 20_000, *options], stderr=-1, **more
    )


def test_a_closed_pipe_ends_quietly():
    run = long_run(stdout=subprocess.PIPE)
    assert run.stdout.readline().startswith(b"a.png\t")
    run.stdout.close()
    assert (run.wait(30), run.stderr.read()) == (0, b"")


def into_a_closed_pipe(*arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        return subprocess.run([*COMMAND, *arguments], stdout=pipe, timeout=60).returncode


def test_a_closed_pipe_stops_no_sorting_report_or_gate(here):
    for number in range(70):
        save_color(f"data/green/{number}.png", RED)
    assert into_a_closed_pipe("classify", "data", "--sort-into", "sorted", "--format", "csv") == 0
    assert len(os.listdir("sorted/red/green")) == 70
    assert into_a_closed_pipe("classify", "data", "--report", "page.html") == 0
    assert "70" in (here / "page.html").read_text()
    for more in ([], ["-o", "/dev/stdout", "--format", "csv"], ["--junit", "/dev/stdout"]):
        assert into_a_closed_pipe("eval", "data", "--min-top1", "0.5", *more) == 3


@pytest.mark.parametrize("mode", ["a", "r+"])
def test_writing_to_dev_stdout_adds_to_a_log(here, mode):
    save_color("data/red/a.png")
    (here / "log").write_text("earlier\n")
    outputs = ["--summary", "/dev/stdout", "-o", "/dev/fd/1", "--format", "csv"]
    with open("log", mode) as log:
        log.seek(0, os.SEEK_END)
        subprocess.run([*COMMAND, "eval", "data", *outputs], stdout=log, check=True)
    lines = (here / "log").read_text().splitlines()
    assert lines[:2] == ["earlier", "path,index,label,score,error"]
    assert (lines[2][:21], lines[3][:3]) == ("data/red/a.png,0,red,", "## ")


def test_a_model_or_tensors_replace_no_other_kind_of_file(here):
    model, image = os.environ["INFER_CLI_MODEL"], (PHOTOS / "cat.jpg").read_bytes()
    np.savez("in.npz", x=np.zeros((1, 3, 8, 8), np.float32))
    for command, names in (
        (["convert", model], ["a.jpg", "no-ending", "b.mindir"]),
        (["run", model, "in.npz"], ["no-ending", "b.onnx", "b.npy"]),
        (["optimize", model, PHOTOS], ["b.MINDIR"]),
    ):
        for name in names:
            (here / name).write_bytes(before := b"a model" if name[0] == "b" else image)
            assert "hint" in cli(*command, "-o", name, code=2).stderr
            assert (here / name).read_bytes() == before


@pytest.mark.parametrize(
    "name, format",
    [("m.txt", "text"), ("m.txt", "mindspore"), ("labels.csv", "csv"), ("labels.json", "jsonl")],
)
def test_results_beside_the_model_are_not_its_labels(here, name, format):
    command = ["classify", PHOTOS, "-m", color_model("m.onnx"), "-o", name, "--format", format]
    (here / name).touch()
    cli(*command)
    first = (here / name).read_text()
    cli(*command)
    assert (here / name).read_text() == first


@pytest.mark.parametrize("number, code", [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_whole_records(number, code, here):
    run = long_run(
        "-o", "out.jsonl", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while run.poll() is None and not (os.path.exists("out.jsonl") and os.path.getsize("out.jsonl")):
        time.sleep(0.01)
    run.send_signal(number)
    assert run.wait(30) == code
    assert b"Traceback" not in run.stderr.read()
    text = (here / "out.jsonl").read_text()
    assert text.endswith("\n")
    assert 0 < len(parse_jsonl(text)) < 20_000


def test_a_full_disk_leaves_whole_records(here):
    run = long_run(
        "-o",
        "out.jsonl",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )
    assert run.wait(60) == 2
    assert b"cannot write" in run.stderr.read()
    assert (text := (here / "out.jsonl").read_text()).endswith("\n")
    assert parse_jsonl(text)


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "classify", "-h"], capture_output=True
    )
    assert b"--top-k" in done.stdout
    assert not re.search(rb"numpy|onnx|PIL|huggingface", done.stderr)


def test_telemetry_is_off_by_default(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = """
import os, sys
seen = lambda event, args: event == "import" and args[0] == "onnxruntime"
sys.addaudithook(lambda *e: seen(*e) and print(os.environ.get("ORT_DISABLE_TELEMETRY")))
import infer_cli as ic
ic.Model.build(ic.load(os.environ["INFER_CLI_MODEL"]))
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"1\n"


def test_preprocess_writes_what_classify_feeds():
    photo, recipe = PHOTOS / "cat.jpg", ["--recipe", "keras-caffe"]
    cli("preprocess", photo, "-o", "x.npy", *recipe)
    cli("run", "../m.onnx", "x.npy", "-o", "y.npz")
    (record,) = records(photo, "--scores", "raw", *recipe)
    assert record["score"] == pytest.approx(np.load("y.npz")["output_0"].max(), 1e-5)
    cli("preprocess", photo, "-o", "x.png", *recipe)
    np.testing.assert_array_equal(Image.open("x.png"), cat().resize((8, 8), Image.NEAREST))


def test_inspect(here):
    found = json.loads(cli("inspect", "../m.onnx", "--json").stdout)
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": [None, 3, 8, 8]}]
    assert found["operators"] == {"GlobalAveragePool": 1, "Flatten": 1, "Gemm": 1, "Identity": 1}
    assert found["labels"]["names"] == ["red", "green, mostly", "blue"]
    assert found["recipe"]["origin"] == "the model's metadata"
    text = cli("inspect", "../m.onnx").stdout
    assert tomllib.loads(text.partition("\n\n")[2])["step"] == found["recipe"]["steps"]


def test_a_graph_that_is_no_classifier_can_be_inspected_converted_and_run():
    save_model(
        "add.onnx", "(float[2] a, int64[2] b) => (float[2] y) { c = Cast<to=1>(b)  y = Add(a, c) }"
    )
    assert (
        "not an image classifier"
        in json.loads(cli("inspect", "add.onnx", "--json").stdout)["problems"][0]
    )
    cli("convert", "add.onnx", "-o", "copy.onnx")
    np.savez("in.npz", b=[10, 20], input_0=[1.5, 2.5])
    cli("run", "copy.onnx", "in.npz", "-o", "out.npz")
    assert np.load("out.npz")["output_0"].tolist() == [11.5, 22.5]


def test_large_weights_go_to_external_data(here, monkeypatch):
    monkeypatch.setattr(export, "LARGEST_SINGLE_FILE", 1000)
    export.export(ModelOptions(color_model("wide/m.onnx", classes=500)), here / "out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert (here / "out.onnx.data").stat().st_size >= 4 * 4 * 500
    (scores,) = onnxruntime.InferenceSession("out.onnx").run(
        None, {"x": np.ones((1, 3, 8, 8), "f4")}
    )
    assert scores[0, :4].tolist() == [1, 1, 1, -100]
