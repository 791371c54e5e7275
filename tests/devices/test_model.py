"""The errors that `Model` raises."""

import numpy as np
import pytest
from common import MEAN, PHOTOS, STD, color_model, save_model

import infer_cli as ic
from infer_cli.preprocess import HWC2CHW, CenterCrop, Decode, Execute, Normalize, Resize

pytestmark = pytest.mark.usefixtures("color_default")


def test_errors_have_kinds(tmp_path):
    def kind(call):
        with pytest.raises(ic.DeviceError) as caught:
            call()
        return caught.value.kind

    custom = save_model("c.onnx", "(float[1] x) => (float[1] y) { y = vendor.Magic(x) }")
    graph = ic.load(color_model(tmp_path / "b.onnx"))
    assert kind(lambda: ic.Model.build(ic.load(custom), ic.Context("cpu"))) == "unsupported"
    assert kind(lambda: ic.Model.build(graph, ic.Context("ascend"))) == "unavailable"
    assert (
        kind(lambda: ic.Model.build(graph, ic.Context("cpu", precision="fp16"))) == "invalid_config"
    )
    with ic.Model.build(graph) as model:
        assert kind(lambda: model.predict([np.zeros(3)])) == "invalid_input"
    assert kind(lambda: model.predict([np.zeros((1, 3, 8, 8))])) == "closed"


def test_the_flow_step_by_step():
    context = ic.Context([ic.DeviceInfo("cuda", device_id=0), ic.DeviceInfo("cpu")])
    model = ic.Model.build(ic.load("resnet18"), context)
    chain = Execute([Decode(), Resize(256), Normalize(MEAN, STD), CenterCrop(224), HWC2CHW()])
    outputs = model.predict([chain((PHOTOS / "espresso.jpg").read_bytes())[None]])
    assert outputs[0].argmax() == 967
    assert model.outputs == (ic.TensorInfo("logits", np.dtype("float32"), (None, 1000)),)


@pytest.mark.parametrize(
    "inputs, complaint",
    [
        ([], "takes x float32"),
        ({"other": np.zeros((1, 3, 8, 8))}, "but got other"),
        ([np.zeros((3, 8, 8))], r"has shape \[3, 8, 8\], but the model takes \[\?, 3, 8, 8\]"),
        ([np.zeros((1, 3, 8, 8), complex)], "do not fit in float32"),
    ],
)
def test_predict_names_a_wrong_input(inputs, complaint, tmp_path):
    model = ic.Model.build(ic.load(color_model(tmp_path / "m.onnx")))
    with pytest.raises(ic.Error, match=complaint):
        model.predict(inputs)


def test_build_checks_its_arguments_and_spells_the_device_one_way(tmp_path):
    graph = ic.load(color_model(tmp_path / "m.onnx"))
    assert ic.Model.build(graph, ic.Context("CPU")).device == "cpu"
    for wrong in ({"context": "cpu"}, {"streams": 0}):
        with pytest.raises(ic.Error, match="must be a"):
            ic.Model.build(graph, **wrong)
