import dataclasses
import pickle

import pytest
from common import DATA, color_model, named_color_model, save_color

import infer_cli as ic
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.starting import spec_info, start_runner
from infer_cli.sources.file import FileSource
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve


def answers(spec, image):
    runner = start_runner(spec, ic.Context("cpu"), RunOptions(top_k=3), 1)
    return list(runner.run([FileSource(str(image))]))


def test_a_pickled_spec_is_small_and_gives_the_same_answers(tmp_path):
    model = DATA / "mindir/ms2.10_resnet.mindir"
    spec = resolve(ModelOptions(model, recipe="torchvision", scores="sigmoid"))
    expected = answers(spec, image := save_color(tmp_path / "a.png"))
    assert len(data := pickle.dumps(spec)) < model.stat().st_size / 2
    assert spec_info(copy := pickle.loads(data)) == spec_info(spec)
    assert answers(copy, image) == expected
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.labels = ()


def test_a_pickled_spec_refuses_another_model_of_its_name(tmp_path):
    data = pickle.dumps(resolve(ModelOptions(model := named_color_model(tmp_path))))
    color_model(model, then="Neg")
    with pytest.raises(ic.ModelError, match="another model"):
        _ = pickle.loads(data).graph
