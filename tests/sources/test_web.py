"""Images, archives and tables on a web server."""

import base64
from pathlib import Path

import pytest
from common import cli, parse_jsonl, records
from containers import by_class, column, packed, picture, table
from score_support import evaluated
from servers import SECRET, free_ports, web_server

import infer_cli as ic
from infer_cli.sources.containers import random_access
from infer_cli.sources.remote import store, stores
from infer_cli.sources.urls import public_name

pytestmark = pytest.mark.usefixtures("color_default")
MEMBERS = by_class(side=40)
LABELS = [path.partition("/")[0] for path in MEMBERS]


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(store, "_FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(store, "SILENT_SECONDS", 1)
    stores.forget_stores()
    with web_server() as server:
        server.files = {f"/{path}": data for path, data in MEMBERS.items()}
        server.urls = [server.url + path for path in server.files]
        yield server


@pytest.mark.parametrize(
    "url, name",
    [
        ("https://me:pw@host/a.jpg#x", "https://host/a.jpg"),
        (
            "https://h/a.jpg?X-Amz-Date=1&X-Amz-Signature=s&versionId=3",
            "https://h/a.jpg?versionId=3",
        ),
        ("https://h/a?AWSAccessKeyId=k&Expires=1&Signature=s", "https://h/a"),
        ("https://h/a?sp=r&st=1&se=2&sv=3&sr=b&sig=s", "https://h/a"),
        ("https://h/a?Policy=p&Key-Pair-Id=k&alt=media&token=t", "https://h/a?alt=media"),
        ("https://h/get?id=7&size=big&api_key=k&key=k", "https://h/get?id=7&size=big"),
        ("https://h/get?key=cats/1.jpg&design=2", "https://h/get?key=cats/1.jpg&design=2"),
        ("s3://key:se/cret@bucket/a?b#c@d.jpg", "s3://bucket/a?b#c@d.jpg"),
        ("a?token=t.jpg", "a?token=t.jpg"),
    ],
)
def test_a_name_keeps_what_tells_objects_apart_and_no_secret(url, name):
    assert public_name(url) == name


def test_each_is_fetched_once_and_many_at_once(web):
    web.files, web.delay = {f"/get?id={n}": picture("red", n) for n in range(40)}, 0.05
    Path("list").write_text("".join(f"{web.url}{path}\n" for path in web.files))
    cli("classify", "--files-from", "list", "-o", "out.jsonl", "--sort-into", "out")
    assert (
        column(parse_jsonl(Path("out.jsonl").read_text()), "path")
        == Path("list").read_text().split()
    )
    assert len(web.requests) == 40 and web.most_at_once > 10
    assert {path.read_bytes() for path in Path("out/red").rglob("*.png")} == {*web.files.values()}


def test_a_failure_costs_one_input_and_what_is_temporary_is_retried(web):
    faults = [[503, 429], ["drop"], [403], ["drop"] * 9, [500] * 9, ["hang"] * 9, ["endless"]]
    web.faults.update(zip(web.files, faults))
    closed = f"http://127.0.0.1:{free_ports(1)[0]}/a.png"
    more = [f"{web.url}/none.png", closed, "http://127.0.0.1:x/a.png", "https://"]
    found = records(*web.urls, *more, "--max-bytes", "1M", code=1)
    assert [r.get("label") or r["error_kind"] for r in found] == [
        *("blue", "blue", "unreadable", "unreadable", "unreadable", "unreadable", "too_large"),
        *("red", "red", "not_found", "unreadable", "not_found", "not_found"),
    ]
    for record, words in zip(found[2:], ("403 Forbidden", "dropped", "500", "timed out")):
        assert words in record["error"]
    assert [web.gets().count(path) for path in web.files] == [3, 2, 1, 5, 5, 2, 1, 1, 1]


def test_secrets_reach_the_server_and_nothing_else(web):
    web.files["/a.zip"] = packed("a.zip", MEMBERS)
    signed = f"?X-Amz-Credential=a%2Fb&X-Amz-Signature={SECRET}"
    urls = [url + signed for url in (web.urls[0], f"{web.url}/none.png", f"{web.url}/a.zip")]
    urls.append(web.urls[4].replace("//", f"//me:{SECRET}@"))
    files = ["-o", "out.csv", "--report", "r.html", "--sort-into", "out"]
    said = cli("classify", *urls, *files, "--list-skipped", code=1).stderr
    assert f"/blue/000.png{signed}" in web.gets()
    password = f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"
    assert password in [headers["Authorization"] for _, _, headers in web.requests]
    said += cli("classify", *urls, *files, "--resume", code=1).stderr
    assert Path("r.html").read_text().count("data:image/jpeg") == 11
    Path("truth.csv").write_text(f"path,label\n{urls[0]},blue\n")
    for arguments, code in (
        (["eval", urls[2], "--json", "--baseline", "out.csv"], 3),
        (["eval", urls[2], "--truth", "truth.csv"], None),
        (["eval", urls[1]], 2),
        (["teach", urls[1], "-o", "t.onnx"], 2),
        (["preprocess", urls[1], "-o", "a.png"], 2),
        (["classify", urls[0], "--xmp"], 2),
        (["classify", f"s3://key:{SECRET}@bucket/a.png"], 2),
        ([urls[0]], 2),
    ):
        done = cli(*arguments, code=code)
        said += done.stdout + done.stderr
    written = [path for path in Path().rglob("*") if path.is_file() and path.name != "truth.csv"]
    assert SECRET not in said + str(written)
    assert not [path for path in written if SECRET.encode() in path.read_bytes()]


def test_resuming_fetches_only_what_has_changed_though_signed_anew(web):
    def run(signature):
        web.requests.clear()
        cli(
            "classify",
            *(f"{url}?sig={signature}" for url in web.urls),
            "-o",
            "out.jsonl",
            "--resume",
        )
        return column(parse_jsonl(Path("out.jsonl").read_text()), "label")

    assert run(1) == LABELS
    web.files["/blue/001.png"] = picture("red", side=40)
    assert run(2) == (now := ["blue", "red", *LABELS[2:]])
    assert web.gets() == ["/blue/001.png?sig=2"]
    web.files = {}
    assert run(3) == now


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "t.parquet"])
def test_a_container_on_a_server_that_drops_connections(name, has_ranges, web, monkeypatch):
    for constant, value in {
        "_BLOCK_BYTES": 2048,
        "_BLOCKS_KEPT": 3,
        "_BYTES_WORTH_A_REQUEST": 4096,
    }.items():
        monkeypatch.setattr(random_access, constant, value)
    data = table(MEMBERS.values(), LABELS) if "parquet" in name else packed(name, MEMBERS)
    web.files[f"/{name}"], web.has_ranges = data, has_ranges
    web.faults[f"/{name}"] = ["drop", 503, "drop", "drop", None, "drop"]
    found = records(f"{web.url}/{name}")
    assert column(found, "label") == LABELS
    assert records(found[5]["path"]) == [found[5]]
    assert evaluated(f"{web.url}/{name}")["top1"] == 1
    assert records(f"{web.url}/no-{name}", code=1)[0]["error_kind"] == "not_found"
    random_access._blocks_of.cache_clear()


def test_the_python_api_and_the_card(web, gpu):
    found = ic.classify(web.urls, "../m.onnx", context=ic.Context("cuda"))
    assert [result.label for result in found] == LABELS
    with ic.Classifier("../m.onnx") as classifier:
        assert classifier(f"{web.urls[3]}?token=t").path == web.urls[3]


def test_a_list_on_stdin_is_answered_line_by_line(web):
    import subprocess

    from common import COMMAND

    command = [*COMMAND, "classify", "--files-from", "-"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as run:
        for url, label in zip(web.urls[::4], LABELS[::4]):
            run.stdin.write(f"{url}\n")
            assert run.stdout.readline().split("\t")[:3:2] == [url, label]
    assert run.returncode == 0


def test_the_run_pauses_when_it_holds_too_much(web, monkeypatch):
    from infer_cli.sources import fetched
    from infer_cli.sources.finder import Finder

    monkeypatch.setattr(fetched, "_MOST_BYTES_HELD", 2.5 * len(MEMBERS["red/000.png"]))
    reader, held, most = fetched.ReadAhead(1 << 20), [], 0
    for source in reader.sources(Finder(web.urls).start()):
        held += [source] if source else []
        most = max(most, len(held))
        while held and not source:
            reader.release(held.pop())
    assert most == 3
