"""S3, against SeaweedFS on loopback. It takes a while to start, so a few tests do much each."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from common import cli, parse_jsonl, records
from containers import by_class, column, packed, picture, table
from score_support import evaluated
from servers import BUCKET, SECRET, seaweedfs

from infer_cli.sources.remote import s3 as s3_store
from infer_cli.sources.remote import store, stores

pytestmark = pytest.mark.usefixtures("color_default")
MEMBERS = by_class(each=25)
LABELS = [path.partition("/")[0] for path in MEMBERS]
SET = f"s3://{BUCKET}/set"

CLUSTER = """
import sys
from ray.cluster_utils import Cluster
node = {"num_cpus": 1, "object_store_memory": 80_000_000, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
# As sitecustomize.py on the cluster, this notes on which node each object is fetched.
NOTING_NODES = """
import os, sys
class Finder:
    def find_spec(self, name, *rest):
        if name == "infer_cli.sources.remote.s3":
            node = sys.modules["ray"].get_runtime_context().get_node_id()
            open(os.path.join(os.environ["NODES"], node), "w")
sys.meta_path.insert(0, Finder())
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not (program := os.environ.get("INFER_CLI_TEST_WEED")):
        pytest.skip("INFER_CLI_TEST_WEED does not name SeaweedFS's program")
    with seaweedfs(program, tmp_path_factory.mktemp("s3")) as (settings, client):
        objects = {f"set/{path}": data for path, data in MEMBERS.items()}
        objects |= {
            "set/notes.txt": b"",
            "set2/a.png": picture("red"),
            "odd/a b+?#%41猫": picture("red"),
        }
        objects |= {name: packed(name, MEMBERS) for name in ("a.zip", "a.tar", "a.tar.gz")}
        objects["spark.parquet/part-0.parquet"] = table(MEMBERS.values(), LABELS)
        for key, data in objects.items():
            client.put_object(Bucket=BUCKET, Key=key, Body=data)
        yield settings, client


@pytest.fixture
def s3(server, monkeypatch):
    for name, value in server[0].items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(store, "_FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(s3_store, "_KEYS_ON_A_PAGE", 7)
    stores.forget_stores()
    yield server[1]
    stores.forget_stores()


def test_a_prefix_in_every_command(s3):
    done = cli("classify", SET, "-o", "out.jsonl", "--sort-into", "out", "--report", "r.html")
    found = parse_jsonl(Path("out.jsonl").read_text())
    assert column(found, "path") == [f"{SET}/{path}" for path in MEMBERS]
    assert column(found, "label") == LABELS and "1 .txt" in done.stderr
    assert Path("out/red/red/003.png").read_bytes() == MEMBERS["red/003.png"]
    assert Path("r.html").read_text().count("data:image/jpeg") == 75
    shards = [records(f"{SET}/", "--shard", f"{n}/2") for n in (1, 2)]
    assert all(shards) and sorted(column(shards[0] + shards[1], "path")) == column(found, "path")
    assert len(records(SET, "--exclude", "red", "--include", "00*")) == 20
    assert "no images found" in cli("classify", SET, "--no-recursive", code=2).stderr
    assert evaluated(SET, "--baseline", "out.jsonl", "--max-drop", "0")["top1"] == 1
    assert (
        json.loads(cli("teach", SET, "-m", "../m.onnx", "-o", "t.onnx", "--json").stdout)["top1"]
        == 1
    )

    s3.put_object(Bucket=BUCKET, Key="set/blue/000.png", Body=picture("red"))
    cli("classify", SET, "-o", "out.jsonl", "--resume")
    s3.put_object(Bucket=BUCKET, Key="set/blue/000.png", Body=MEMBERS["blue/000.png"])
    assert column(parse_jsonl(Path("out.jsonl").read_text()), "label") == ["red", *LABELS[1:]]
    assert Path("out.jsonl.state").read_text().split('"started"')[-1].count('"input"') == 1
    assert SECRET not in Path("out.jsonl.state").read_text()


def test_objects_containers_and_failures(s3, monkeypatch):
    for name in ("a.zip", "a.tar", "a.tar.gz", "spark.parquet/part-0.parquet"):
        assert column(records(f"s3://{BUCKET}/{name}"), "label") == LABELS
    signed = s3.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": "a.zip"})
    assert records(signed)[0]["path"] == signed.partition("?")[0] + "/blue/000.png"

    names = ["odd/a b+?#%41猫", "a.zip/red/001.png", "none.png", "none", "none.zip"]
    found = records(*(f"s3://{BUCKET}/{name}" for name in names), "s3://no-bucket/a/", code=1)
    assert [r.get("label") or r["error_kind"] for r in found] == ["red"] * 2 + ["not_found"] * 4
    assert (
        records(f"{SET}/red/000.png", "--max-bytes", "99", code=1)[0]["error_kind"] == "too_large"
    )

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong"), stores.forget_stores()
    assert "403 SignatureDoesNotMatch" in cli("classify", SET, code=1).stderr
    s3.create_bucket(Bucket="open"), s3.put_object(Bucket="open", Key="a.png", Body=picture("red"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    stores.forget_stores()
    assert "only public buckets" in (done := cli("classify", "s3://open")).stderr
    assert "\tred\t" in done.stdout
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1"), stores.forget_stores()
    assert "cannot connect" in cli("classify", SET, code=1).stderr


def test_two_ray_nodes_fetch_for_themselves(s3, here, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray then stays on loopback.
    (here / "site").mkdir(), (here / "nodes").mkdir()
    (here / "site/sitecustomize.py").write_text(NOTING_NODES)
    own = {"PYTHONPATH": f"{here}/site:{os.getenv('PYTHONPATH', '')}", "NODES": str(here / "nodes")}
    own |= {"RAY_USAGE_STATS_ENABLED": "0"}
    command = [sys.executable, "-c", CLUSTER]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=os.environ | own) as cluster:
        ray = ["--ray", cluster.stdout.readline().strip()]
        Path("list").write_text(f"{SET}\n" * 8)
        # The driver may list the bucket, but not read from it.
        found = records("--files-from", "list", *ray, env={"AWS_ACCESS_KEY_ID": "lister"})
        assert column(found, "label") == LABELS * 8 and len(os.listdir("nodes")) == 2
        names = [
            f"s3://{BUCKET}/{n}" for n in ("a.zip", "a.tar.gz", "spark.parquet/part-0.parquet")
        ]
        assert records(*names, *ray, "--sort-into", "out") == records(*names)
        assert len(list(Path("out/red").rglob("*.png"))) == 75


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(stores, "find_spec", lambda name: None), stores.forget_stores()
    assert '".[s3]"' in cli("classify", "s3://bucket/a.png", code=2).stderr
