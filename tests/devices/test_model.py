"""The errors that `Model` raises."""

import numpy as np
import pytest
from common import color_model, save_model

import infer_cli as ic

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
