"""Which jobs are worth the trial of engines that a guarded run begins with."""

from dataclasses import replace

import pytest
from int8_support import small_net

from infer_cli import Context
from infer_cli.runners import batching, routes
from infer_cli.runners.runner import Workload
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve


@pytest.mark.parametrize(
    ("flags", "seconds", "is_one_off", "count", "route"),
    [
        ("avx2", 0.08, False, 100, "guarded"),
        ("avx2", 0.3, False, 100, None),
        ("avx2", 0.3, False, None, "guarded"),
        ("avx512_bf16", 0.3, False, 100, "guarded"),
        ("avx512_bf16", 0.3, True, 200, "processes"),
        ("avx512_bf16", 0.3, True, 400, "guarded"),
        ("avx2", 0.3, True, 400, "processes"),
    ],
)
def test_routes(tmp_path, monkeypatch, flags, seconds, is_one_off, count, route):
    monkeypatch.setattr(routes, "cpu_flags", lambda: flags)
    monkeypatch.setattr(batching, "seconds_per_image", lambda spec: seconds)
    monkeypatch.setattr(batching, "is_small", lambda spec: False)
    spec = replace(resolve(ModelOptions(small_net(tmp_path / "m.onnx"))), is_one_off=is_one_off)
    work = Workload([None] * (count or 1500), count, may_approximate=True)
    assert routes.choose_route(spec, Context("openvino", threads=2), work) == route
