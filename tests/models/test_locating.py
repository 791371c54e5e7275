"""What `-m` means."""

import pytest
from common import cli


@pytest.mark.parametrize(
    "name, hint",
    [
        ("resnet5", "did you mean 'resnet50'"),
        ("timm/resnet34", "write hf:timm/resnet34"),
        ("hf:x", "ORG/REPO"),
    ],
)
def test_a_mistaken_name(name, hint):
    assert hint in cli("inspect", name, code=2).stderr
