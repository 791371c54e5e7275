"""The guard. The reference is each network alone in plain onnxruntime."""

import numpy as np
import onnx
import pytest
from int8_support import in_onnxruntime, int8_network, picture_tensors, small_net

from infer_cli.precision import guard


@pytest.mark.parametrize("any_batch", [True, False])
def test_the_guard_replaces_exactly_the_close_rows(tmp_path, any_batch):
    tensors = picture_tensors()
    exact = in_onnxruntime(model := small_net(tmp_path / "m.onnx"), tensors)[0]
    network, quantizer, layers = int8_network(model, tensors[:64])
    fast = quantizer.network(layers)
    rough = in_onnxruntime(guard.plain(fast), tensors)[0]
    margins = np.diff(np.sort(rough)[:, -2:])[:, 0]
    for threshold in (0.0, float(np.median(margins)), 1e9):
        joined = guard.guarded(network, fast, threshold, 10, any_batch)
        onnx.checker.check_model(joined, full_check=True)
        expected = np.where((margins < threshold)[:, None], exact, rough)
        np.testing.assert_allclose(in_onnxruntime(joined, tensors)[0], expected, atol=1e-5)
