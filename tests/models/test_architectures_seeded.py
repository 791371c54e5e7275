"""Seeded checkpoints of each built-in family, from photographs to logits, against its library."""

import pytest
from common import PHOTOS
from seeded_cases import CASES, assert_close
from seeded_weights import save_checkpoint

import infer_cli as ic

CLASSIFIERS = [name for name, case in CASES.items() if "logits" in case]


def logits(model, device="cpu", precision="fp32"):
    context = ic.Context(device, precision=precision, threads=1)
    options = {"top_k": 5, "exact": True, "scores": "raw", "batch_size": 3}
    results = ic.classify(sorted(PHOTOS.glob("*.jpg")), model, context=context, **options)
    return [[p.score for p in sorted(result.top, key=lambda p: p.index)] for result in results]


@pytest.mark.parametrize("device", ["cpu", "openvino"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_logits_on_the_cpu(name, device, tmp_path):
    assert_close(logits(save_checkpoint(tmp_path, CASES[name]), device), CASES[name]["logits"])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_logits_on_cuda(name, gpu, tmp_path):
    assert_close(logits(save_checkpoint(tmp_path, CASES[name]), "cuda"), CASES[name]["logits"])
