"""Loading other packages' drivers, and surviving their bugs."""

import pytest
from common import PHOTOS, cli, color_model, plugin, save_color

pytestmark = pytest.mark.usefixtures("color_default")


@pytest.mark.parametrize(
    "fault, complaint",
    [
        ("def status(self): return 'offline'", "it is offline"),
        ("def prepare(self, graph, config, export_to): raise KeyError(7)", "raised KeyError"),
        ("def __init__(self, info): raise SystemExit(7)", "SystemExit"),
    ],
)
def test_a_faulty_driver_is_an_error_or_is_passed_over(tmp_path, fault, complaint):
    source = f"from example_driver import Example\nclass Driver(Example):\n  {fault}"
    env = plugin(tmp_path, "bad", source)
    model = color_model("m.onnx", then="Relu")  # The example driver has all its operators.
    command = ["classify", PHOTOS / "cat.jpg", "-m", model]
    assert complaint in cli(*command, "--device", "bad", env=env, code=2).stderr
    assert "running on cpu" in cli(*command, "--device", "bad,cpu", env=env).stderr


def test_drivers_load_only_when_they_are_named(tmp_path):
    env = plugin(tmp_path / "site", "loud", "raise SystemExit('imported')")
    save_color("a.png")
    cli("classify", "a.png", env=env)
    assert (
        "did you mean 'loud'"
        in cli("classify", "a.png", "--device", "lowd", env=env, code=2).stderr
    )
