"""Converted TFLite and MindSpore Lite files give the outputs of their makers' runtimes."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from common import ROOT, whole_set
from lite_support import LITE, RUNNABLE, check_outputs, golden
from model_checks import refusal

import infer_cli as ic
from infer_cli.formats.lite.ms import operators as ms
from infer_cli.formats.lite.ms.reader import MsFile
from infer_cli.formats.lite.tflite import operators as tflite
from infer_cli.support import cpus

ON_EVERY_DEVICE = "mobile_float mobile_int8 branches_int8 vit_float vit_core arithmetic_float"
ON_EVERY_DEVICE = [
    *(f"{name}.tflite" for name in ON_EVERY_DEVICE.split()),
    "ms_mobilenetv2_int8.ms",
]


def operators(name):
    return ic.load(LITE / name).summary["operators"]


@pytest.mark.parametrize("path", RUNNABLE, ids=lambda path: path.name)
def test_outputs_match(path):
    check_outputs(path)
    onnx.checker.check_model(ic.load(path).to_onnx(), full_check=True)


@pytest.mark.parametrize("name", ON_EVERY_DEVICE)
def test_outputs_match_on_openvino(name):
    check_outputs(LITE / name, "openvino")


@pytest.mark.parametrize("name", ON_EVERY_DEVICE)
def test_outputs_match_on_cuda(name, gpu):
    check_outputs(LITE / name, "cuda")


def check_folder(folder, subtests):
    paths = sorted(path for path in Path(folder).iterdir() if path.suffix in (".tflite", ".ms"))
    assert paths
    for path in paths:
        with subtests.test(path.name):
            check_outputs(path)


def test_other_peoples_models(subtests):
    check_folder(whole_set("lite"), subtests)


def test_full_size_exports(subtests):
    if not (folder := os.environ.get("INFER_CLI_TEST_LITE_EXPORTS")):
        pytest.skip("INFER_CLI_TEST_LITE_EXPORTS is not set; see tests/generators")
    check_folder(folder, subtests)


def test_a_quantised_hard_swish_rounds_as_litert_does():
    path = LITE / "hard_swish_int8.tflite"
    (output,) = ic.Model.build(ic.load(path)).predict([golden(path)["input_0"]])
    np.testing.assert_array_equal(output, golden(path)["output_0"])
    assert "Equal" in operators(path.name), "the case needs no correction, so it shows nothing"


def test_int8_kernels_become_uint8_where_their_sums_would_overflow(monkeypatch):
    def kernel_types(overflows):
        monkeypatch.setattr(cpus, "int8_sums_may_overflow", lambda: overflows)
        check_outputs(path := LITE / "mobile_int8.tflite")
        graph = ic.load(path)
        return graph.digest, {t.data_type for t in graph.to_onnx().graph.initializer if t.dims[3:]}

    (digest, signed), (same, unsigned) = kernel_types(False), kernel_types(True)
    assert onnx.TensorProto.INT8 in signed and unsigned == {onnx.TensorProto.UINT8}
    assert digest == same


@pytest.mark.parametrize(
    "name", ["mobile_float.tflite", "mobile_int8.tflite", "ms_inception_float.ms"]
)
def test_only_the_input_is_transposed(name):
    assert operators(name)["Transpose"] == 1


@pytest.mark.parametrize("name", ["mobile_int8.tflite", "ms_mobilenetv2_int8.ms"])
def test_onnxruntime_computes_every_quantised_layer_in_integers(name, tmp_path):
    from infer_cli.devices.runtime import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.optimized_model_filepath = saved = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(ic.load(LITE / name).to_onnx().SerializeToString(), options)
    used = {node.op_type for node in onnx.load(saved).graph.node}
    assert "QLinearConv" in used and not used & {"Conv", "FusedConv", "Gemm", "Pad"}


@pytest.mark.parametrize(
    "name, batch",
    [
        ("mobile_float.tflite", None),
        ("vit_float.tflite", None),
        ("moving_float.tflite", None),
        ("across_batch_float.tflite", 1),
        ("ms_swin_float.ms", None),
        ("ms_vit_float.ms", 2),
    ],
)
def test_the_batch_is_free_unless_the_graph_needs_its_size(name, batch):
    graph = ic.load(LITE / name)
    assert {tensor.shape[0] for tensor in (*graph.inputs, *graph.outputs)} == {batch}


def test_the_images_of_a_batch_do_not_affect_each_other():
    model = ic.Model.build(ic.load(path := LITE / "ms_swin_float.ms"))
    image, expected = golden(path)["input_0"], golden(path)["output_0"]
    (output,) = model.predict([np.concatenate([-image, image, image * 2])])
    np.testing.assert_allclose(output[1:2], expected, 0, 1e-4 * np.abs(expected).max())


def test_the_packed_case_has_both_a_sparse_and_an_indexed_weight():
    tensors = MsFile((LITE / "ms_pruned_encoded.ms").read_bytes())._tensors
    assert {tensor.number(11, "i") for tensor in tensors} >= {1, 2}


def test_unknown_operators_are_all_named():
    assert "not supported: CUMSUM, FlexErf (custom), SIN " in refusal(LITE / "unknown_flex.tflite")


def test_entropy_coded_weights_are_refused_by_name():
    assert "is entropy-coded (FSE)" in refusal(LITE / "ms_resnet_entropy.ms")


@pytest.mark.parametrize("title, module", [("TFLite", tflite), ("MindSpore Lite", ms)])
def test_the_docs_list_the_operators(title, module):
    listed = re.search(rf"\*\*{title}:\*\*([^.]*)", (ROOT / "docs/lite.md").read_text())[1]
    assert set(re.findall(r"\w+", listed)) == set(module.OPERATORS)
