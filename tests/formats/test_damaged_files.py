"""A damaged model either runs or is refused, and never crashes the reader."""

from random import Random

import numpy as np
from common import DATA, color_model, inputs_of
from hypothesis import given, settings
from hypothesis import strategies as st
from model_checks import MINDIR

import infer_cli as ic
from infer_cli.formats.mindir.schema import ModelProto

VALID = sorted(p for p in DATA.glob("mindir*/ms*.mindir") if "encrypted" not in p.name)
SEEDS = st.integers(0, 2**32)


def loads_or_is_refused(path, inputs):
    try:
        outputs = ic.Model.build(ic.load(path, key=b"0123456789ABCDEF")).predict(inputs)
    except ic.Error as error:
        assert str(error)
    else:
        assert all(isinstance(output, np.ndarray) for output in outputs)


@settings(max_examples=600)
@given(
    st.sampled_from([*VALID, *sorted(MINDIR.glob("*encrypted*.mindir")), None]), SEEDS.map(Random)
)
def test_damaged_bytes(tmp_path_factory, source, random):
    folder = tmp_path_factory.getbasetemp()
    inputs = inputs_of(np.load(source.with_suffix(".npz"))) if source else [np.zeros((1, 3, 8, 8))]
    data = bytearray((source or color_model(folder / "valid.onnx")).read_bytes())
    for _ in range(random.choice([1, 1, 2, 8])):
        data[random.randrange(len(data))] = random.choice([0, 1, 0x7F, 0xFF, random.randrange(256)])
    end = random.randrange(len(data)) if random.random() < 0.1 else None
    (folder / "damaged").write_bytes(data[:end])
    loads_or_is_refused(folder / "damaged", inputs)


@settings(max_examples=600)
@given(st.sampled_from(VALID), SEEDS.map(Random))
def test_damaged_structure(tmp_path_factory, source, random):
    """Changes that still parse, and so reach the converters."""
    model = ModelProto.FromString(source.read_bytes())
    nodes = model.graph.node
    node, other = random.choice(nodes), random.choice(nodes)
    numbers = [a for owner in (*nodes, *model.primitives) for a in owner.attribute]
    numbers = [leaf for a in numbers for leaf in a.values or [a] if leaf.ints or leaf.HasField("i")]
    match random.randrange(5):
        case 0:
            node.op_type = other.op_type
        case 1:
            node.input[random.randrange(len(node.input) + 1) :] = other.output
        case 2:
            del node.attribute[:]
        case _ if numbers:
            leaf, value = (
                random.choice(numbers),
                random.choice([0, -1, -7, 3, 2**31, 2**62, -(2**63)]),
            )
            if leaf.ints:
                leaf.ints[random.randrange(len(leaf.ints))] = value
            else:
                leaf.i = value
    path = tmp_path_factory.getbasetemp() / "damaged.mindir"
    path.write_bytes(model.SerializeToString())
    loads_or_is_refused(path, inputs_of(np.load(source.with_suffix(".npz"))))
