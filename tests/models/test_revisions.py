"""A hub that fails, and caches that other programs or an earlier release wrote."""

import os
import subprocess
import sys

import huggingface_hub
import pytest
from common import PHOTOS
from local_hub import CUT
from model_folders import GRAPH, VIT, WEIGHTS, classify, lay_out, timm_config, with_weights_in

import infer_cli as ic
from infer_cli.support import cache

MAIN, LISTING = "hf:org/repo@main", "GET /api/models"
VIT_FILES = {name: VIT / name for name in ("config.json", "model.safetensors")}
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": 45, "image_mean": 0}


@pytest.fixture
def publish(hub, tmp_path):
    """Commit some files, or else a checkpoint that gives this label."""

    def commit(files):
        if isinstance(files, str):
            files = {"model.safetensors": WEIGHTS, "config.json": timm_config(files)}
        return hub.publish(lay_out(tmp_path / "files", files))

    return commit


def another_tool_downloads(*names):
    return [huggingface_hub.hf_hub_download("org/repo", name) for name in names]


def as_the_last_release_left_it(name, commit, names, listing):
    path = another_tool_downloads(*names)[0]
    record = {"commit": commit, "names": names, "listing": listing}
    if path.endswith(".onnx"):
        record["folder"] = path.removesuffix(f"/{names[0]}")
    cache.remember(cache.digest("hub", name), record)


def test_a_branch_is_followed_and_a_bare_name_is_not(hub, publish):
    first = publish("first")
    names = (MAIN, "hf:org/repo", f"hf:org/repo@{first}")
    assert [classify(name)[0]["label"] for name in names] == ["first"] * 3
    publish("second")
    assert [classify(name)[0]["label"] for name in names] == ["second", "first", "first"]


@pytest.mark.parametrize(
    "request_, status",
    [
        (LISTING, 429),
        (LISTING, 503),
        ("HEAD .*config", 503),
        ("GET .*safetensors", 503),
        ("GET .*safetensors", 429),
        ("GET .*safetensors", CUT),
    ],
)
def test_a_passing_failure_is_tried_again(request_, status, hub, publish):
    publish("older")
    another_tool_downloads("config.json", "model.safetensors")
    publish({"model.safetensors": lambda path: path.write_bytes(_changed(WEIGHTS))})
    publish({"config.json": timm_config("newer")})
    hub.fail(request_, status, times=2)
    record, notes = classify(MAIN)
    assert record["label"] == "newer" and "using commit" not in notes


def _changed(weights):
    return weights.read_bytes()[:-1] + b"\0"


@pytest.mark.parametrize("request_", [LISTING, "/resolve/"])
def test_a_lasting_failure_gives_the_commit_used_last(request_, hub, publish):
    publish("another tool's")
    another_tool_downloads("config.json", "model.safetensors")
    ours = publish("ours")
    classify(MAIN)
    publish("newest")
    hub.fail(request_, 503)
    record, notes = classify(MAIN)
    assert record["label"] == "ours"
    assert f"(HTTP 503); using commit {ours[:12]}, which was used last time" in notes
    hub.recover()
    assert classify(MAIN)[0]["label"] == "newest"


def test_a_branch_that_is_gone_is_an_error(hub, publish):
    publish("a")
    classify(MAIN)
    hub.fail(LISTING, 404, headers={"X-Error-Code": "RevisionNotFound"})
    assert "the hub has no org/repo at that revision" in classify(MAIN, code=2)[1]


def test_a_download_that_is_always_cut_leaves_nothing_behind(hub, publish):
    publish({"m.onnx": with_weights_in("weights")})
    hub.fail("GET .*weights", CUT)
    assert "cannot download org/repo" in classify("hf:org/repo", code=2)[1]
    hub.recover()
    assert classify("hf:org/repo")[0]["index"] == 0


def test_a_sidecar_that_cannot_be_downloaded_is_not_passed_over(hub, publish):
    publish({"m.onnx": GRAPH, "labels.txt": "red\ngreen\nblue\n"})
    hub.fail("labels.txt", 503)
    assert "HTTP 503" in classify("hf:org/repo", code=2)[1]
    hub.recover()
    assert classify("hf:org/repo")[0]["label"] == "red"


def test_part_of_a_repository_from_another_tool_is_used_but_not_remembered(hub, publish):
    publish(VIT_FILES | {"preprocessor_config.json": PROCESSOR})
    hub.fail(LISTING, 503)
    another_tool_downloads("config.json")
    assert "HTTP 503" in classify("hf:org/repo", code=2)[1]
    another_tool_downloads("model.safetensors")
    notes = classify("hf:org/repo")[1]
    assert "may be out of date or lack files" in notes and "the recipe is a guess" in notes
    hub.recover()
    assert "guess" not in classify("hf:org/repo")[1]


@pytest.mark.parametrize(
    "token, status, code, hint",
    [
        ("hf_test", 403, "GatedRepo", "/org/repo, as the owner of your token"),
        ("hf_test", 403, "", "that your token is valid and may read"),
        (None, 401, "GatedRepo", "/org/repo, then set HF_TOKEN"),
    ],
)
def test_a_refusal_gives_the_hubs_reason(token, status, code, hint, hub, publish, monkeypatch):
    publish("a")
    reason = "Your request to access this model is awaiting a review."
    hub.fail("/resolve/", status, headers={"X-Error-Code": code, "X-Error-Message": reason})
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    message = classify("hf:org/repo", code=2)[1]
    assert reason in message and hint in message
    assert ("HF_TOKEN" in message) == (token is None)


@pytest.mark.parametrize(
    "change", [{"architecture": "densenet121"}, {"model_args": {"aa_layer": "blur"}}]
)
@pytest.mark.usefixtures("without_export")
def test_an_architecture_is_refused_before_its_weights_are_downloaded(change, hub, publish):
    publish({"model.safetensors": WEIGHTS, "config.json": timm_config("a", **change)})
    assert "cannot build" in classify("hf:org/repo", code=2)[1]
    assert hub.downloaded == {"config.json"}


def test_a_warm_run_imports_neither_onnx_nor_the_hub_client(hub, publish):
    unnamed = timm_config("", label_names=None)
    publish({"model.safetensors": WEIGHTS, "config.json": unnamed, "labels.txt": "a\n" * 5})
    publish({"b/m.onnx": GRAPH, "b/m.txt": "b\n" * 3, "c/m.onnx": with_weights_in("w", 300_000)})
    names = ["hf:org/repo", "hf:org/repo/b", "hf:org/repo/c"]
    assert [classify(name)[0]["label"] for name in names] == ["a", "b", "0"]
    script = f"""
import sys, infer_cli
print([next(infer_cli.classify({str(PHOTOS / "espresso.jpg")!r}, name)).label for name in {names}])
print({{"onnx", "huggingface_hub"}} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, env=os.environ | hub.environment
    )
    assert done.stdout == b"['a', 'b', '0']\nset()\n"


def test_loading_is_enough_for_working_offline(hub, publish):
    publish({"m.onnx": GRAPH, "labels.txt": "red\ngreen\nblue\n"})
    ic.load("hf:org/repo")
    hub.requests.clear()
    assert classify("hf:org/repo")[0]["label"] == "red" and not hub.requests


def test_the_last_releases_record_needs_no_network(hub, publish):
    commit, names = publish("first"), ["model.safetensors", "config.json"]
    as_the_last_release_left_it("hf:org/repo", commit, names, [".gitattributes", *names])
    publish("second")
    hub.requests.clear()
    assert classify("hf:org/repo")[0]["label"] == "first" and not hub.requests
    pin = f"org/repo@{commit}:config.json,model.safetensors"
    assert ic.load("hf:org/repo").digest == cache.digest(pin)


def test_the_last_releases_partial_listing_is_mended_under_the_same_digest(hub, publish):
    commit = publish(VIT_FILES | {"preprocessor_config.json": PROCESSOR})
    names = ["model.safetensors", "config.json"]
    as_the_last_release_left_it("hf:org/repo", commit, names, names)
    hub.fail("", 503)
    assert "the recipe is a guess" in classify("hf:org/repo")[1]
    hub.recover()
    assert "guess" not in classify("hf:org/repo")[1]
    pin = f"org/repo@{commit}:config.json,model.safetensors"
    assert ic.load("hf:org/repo").digest == cache.digest(pin)


@pytest.mark.parametrize("name", ["hf:org/repo", MAIN])
def test_a_sidecar_that_the_last_release_left_out(name, hub, publish):
    commit = publish({"m.onnx": GRAPH, "m.txt": "red\ngreen\nblue\n"})
    as_the_last_release_left_it(name, commit, ["m.onnx"], [".gitattributes", "m.onnx", "m.txt"])
    hub.fail("", 503)
    record, notes = classify(name)
    assert record["label"] == "0" and "used last time, without m.txt" in notes
    hub.recover()
    assert classify(name)[0]["label"] == "red"


def test_a_subfolder_that_the_last_release_gave_the_config_of_the_top(hub, publish):
    publish("root")
    commit = publish({"birds/model.safetensors": WEIGHTS, "birds/config.json": timm_config("bird")})
    name, names = "hf:org/repo/birds/model.safetensors", ["birds/model.safetensors", "config.json"]
    as_the_last_release_left_it(name, commit, names, list(hub.commits[commit]))
    hub.fail("", 503)
    assert "HTTP 503" in classify(name, code=2)[1]
    hub.recover()
    assert classify(name)[0]["label"] == "bird"
    pin = f"org/repo@{commit}:birds/model.safetensors,config.json"
    assert ic.load(name).digest == cache.digest(pin)
