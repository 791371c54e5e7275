"""`infer-cli devices check`: good devices pass, and each kind of bug is caught."""

import json
import re
from xml.etree import ElementTree

import pytest
from common import cli, plugin


def check(*arguments, **more):
    found = json.loads(cli("devices", "check", *arguments, "--json", **more).stdout)
    return {case["name"]: case for case in found["cases"]}


@pytest.mark.parametrize(
    "device, least", [("cpu", 160), ("openvino", 160), ("ort:CPU", 150), ("example", 65)]
)
def test_the_suite_passes(device, least, here):
    if device == "openvino":
        pytest.importorskip("infer_cli.devices.openvino.library")
    text = cli("devices", "check", device, "--junit", "out.xml").stdout
    passed, skipped = map(int, re.search(r"(\d+) passed, 0 failed, (\d+) skipped", text).groups())
    assert passed >= least
    cases = ElementTree.parse("out.xml").findall("testsuite/testcase")
    reasons = [skip.get("message") for case in cases for skip in case.findall("skipped")]
    assert (len(cases), len(reasons)) == (passed + skipped, skipped)
    assert all(reason and reason in text for reason in reasons)


WRONG = """
    import dataclasses, time, numpy as np, example_driver as right
    from example_driver import Example, Program

    class Driver(Example):
        {}

    {}
"""
BUGS = {
    "operator/Relu": ("pass", "right.KERNELS['Relu'] = lambda x: np.where(x > 0, x, x / 500)"),
    "operator/Conv-strided": (
        "pass",
        "w = right.windows; right.windows = lambda x, k, fill, **how: w(x, k, fill or 1e-1, **how)",
    ),
    "shapes/fixed": ("pass", "right.KERNELS['Add'] = lambda a, b: np.add(a, b, dtype=np.float64)"),
    "identity/vendor": ("description = dataclasses.replace(Example.description, vendor='')", ""),
    "capabilities/names-each-unknown-node": ("def refusals(self, graph, config): return []", ""),
    "capabilities/validation-allocates-nothing": (
        "def refusals(self, graph, config): np.ones(1 << 23); return []",
        "",
    ),
    "invalid-model/missing-tensor": ("pass", "right.onnx.checker.check_model = lambda *a, **k: 0"),
    "shapes/sizes-that-do-not-fit": ("pass", "right.DeviceError = lambda *a: KeyError(a)"),
    "buffers/inputs-are-left-alone": ("pass", "right.KERNELS['Add'] = lambda a, b: a.__iadd__(b)"),
    "float16/fp32-is-not-float16": (
        "pass",
        "right.KERNELS['Add'] = lambda a, b: np.float32(np.float16(a) + np.float16(b))",
    ),
    "cache/of-another-model": ("pass", "right.fingerprint = lambda model: ''"),
    "concurrency/runs-of-one-model": (
        "pass",
        "run = Program.run; Program.run = lambda self, inputs: "
        "(setattr(self, 'inputs', inputs), time.sleep(0.001), run(self, self.inputs))[2]",
    ),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_wrong_driver_is_caught(name, tmp_path):
    env = plugin(tmp_path, "wrong", WRONG.format(*BUGS[name]))
    case = check("wrong", "--only", name, env=env, code=3)[name]
    assert case["result"] == "failed"
    assert case["reason"]


def test_a_failure_reaches_the_text_and_junit(tmp_path, here):
    env = plugin(tmp_path, "wrong", WRONG.format(*BUGS["operator/Relu"]))
    text = cli("devices", "check", "wrong", "--junit", "out.xml", env=env, code=3).stdout
    assert re.search(r"FAILED +operator/Relu: output 0 in fp32 is wrong in \d+ of 105 places", text)
    suite = ElementTree.parse("out.xml").find("testsuite")
    assert suite.get("failures") == "1"
    assert [case.get("name") for case in suite if case.find("failure") is not None] == ["Relu"]


@pytest.mark.parametrize(
    "arguments", [["ascend"], ["auto"], ["cpu,example"], ["cpu", "--only", "?!"]]
)
def test_nothing_to_check_is_an_error_and_not_a_pass(arguments):
    assert not cli("devices", "check", *arguments, code=2).stdout
