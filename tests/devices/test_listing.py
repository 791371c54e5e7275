"""`infer-cli devices`: each device's status, and faults in the installation."""

import json

import pytest
from board_driver import BOARD
from common import cli, on_path, plugin, save_color

pytestmark = pytest.mark.usefixtures("color_default")


def listed(**more):
    found = json.loads(cli("devices", "--json", **more).stdout)
    return {entry["device"]: entry for entry in found["devices"]}, found["problems"]


def test_every_device_is_listed_with_its_reason_and_remedy(tmp_path):
    plugin(tmp_path / "site", "board", BOARD)
    env = plugin(tmp_path / "site", "broken", "import a_library_that_is_missing")
    devices, problems = listed(env=env)
    assert not problems
    assert [devices[name]["status"] for name in ("cpu", "example", "board:1")] == ["available"] * 3
    assert devices["board"]["precisions"] == ["fp16", "fp32"]
    assert (devices["board:2"]["reason"], devices["board:2"]["remedy"]) == (
        "unplugged",
        "plug it in",
    )
    assert "a_library_that_is_missing" in devices["broken"]["reason"]
    assert "infer-cli serve" in devices["service"]["remedy"]
    assert "onnxruntime-cann" in devices["ascend"]["remedy"]
    assert all(
        d["reason"] and d["remedy"] for d in devices.values() if d["status"] == "unavailable"
    )
    assert "remedy: plug it in" in cli("devices", env=env).stdout


def fake_install(site, name):
    (info := site / f"{name.replace('-', '_')}-1.24.4.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.24.4\n")
    (info / "RECORD").write_text("onnxruntime/__init__.py,,\n")


def test_a_doubled_or_gutted_install_is_spotted(tmp_path):
    fake_install(site := tmp_path / "site", "onnxruntime-cann")
    assert "lost its files" in listed(env=on_path(site))[1][0]["problem"]
    fake_install(site, "onnxruntime")
    (site / "onnxruntime").mkdir()
    (site / "onnxruntime/__init__.py").write_text("raise ImportError('undefined symbol')")
    devices, (problem,) = listed(env=on_path(site))
    repair = "pip uninstall -y onnxruntime onnxruntime-cann && pip install onnxruntime-cann"
    assert problem["remedy"].startswith(repair)
    assert "undefined symbol" in devices["cpu"]["reason"]
    assert repair in cli("devices", env=on_path(site)).stdout
    save_color("a.png")
    assert "infer-cli devices" in cli("classify", "a.png", env=on_path(site), code=2).stderr
