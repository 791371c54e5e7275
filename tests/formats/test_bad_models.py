"""A model that cannot be used is refused with the reason, and never crashes the reader."""

from random import Random

import numpy as np
import onnx
import pytest
from common import DATA, PHOTOS, cli, color_model, inputs_of, peak_megabytes, records, save_model
from hypothesis import given, settings
from hypothesis import strategies as st
from mindir_writer import Writer

import infer_cli as ic
from infer_cli.formats.mindir.schema import ModelProto

MINDIR = DATA / "mindir"
LENET = (MINDIR / "ms2.10_lenet.mindir").read_bytes()


def refusal(path):
    with pytest.raises(ic.ModelError) as caught:
        ic.load(path)
    return f"{caught.value} ({caught.value.hint})"


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("a.bin", b"\x20\0\0\0MSL2" + bytes(40), ["MindSpore Lite", "converted from"]),
        ("a.ms", b"\x14\0\0\0" + bytes(40), ["MindSpore Lite"]),
        ("a.ckpt", b"\n\x10\n\x06weight", ["checkpoint", "mindspore.export"]),
        ("a.om", b"IMOD" + bytes(40), ["Ascend offline", "compiled from"]),
        ("a.mindir", b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        ("a.onnx", b"<!DOCTYPE html>", ["HTML page"]),
        ("a.onnx", b"", ["is empty"]),
        ("a.onnx", b"plain words", ["not an ONNX or MindIR model"]),
        ("a.pt", b"PK\x03\x04", ["torch.onnx.export"]),
        ("a.mindir", LENET[: len(LENET) // 2], ["cut off"]),
        ("a.mindir", LENET[:5], ["cut off"]),
        ("a.safetensors", bytes(16), ["config.json"]),
    ],
)
def test_other_files_say_what_to_do_instead(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    said = refusal(tmp_path / name)
    assert [word for word in words if word not in said] == []


@pytest.mark.parametrize("release", ["1.3", "2.10"])
def test_a_training_export(release):
    done = cli("inspect", MINDIR / f"ms{release}_train_mode.mindir", code=2)
    assert "training mode" in done.stderr
    assert "set_train(False)" in done.stderr


def test_every_unsupported_operator_is_listed_with_its_layer(tmp_path):
    net = Writer((1, 4))
    last = net.node("Cholesky", net.node("ReLU", net.node("Svd", b"x")))
    done = cli("inspect", net.save(tmp_path / "m.mindir", last), code=2)
    assert "Svd (at Default/layer0/Svd-op); Cholesky (at Default/layer2/Cholesky-op)" in done.stderr


@pytest.mark.parametrize(
    "attribute",
    [
        {"pad_mode": "circular"},
        {"format": "NC1HWC0"},
        {"mode": 2},
        {"stride": (1, 1, 0, 1)},
        {"novel": 1},
    ],
)
def test_an_attribute_that_is_not_handled_is_an_error(attribute, tmp_path):
    net = Writer((1, 3, 4, 4))
    last = net.node(
        "Conv2D", b"x", net.weight(np.ones((2, 3, 1, 1))), **{"stride": (1,)} | attribute
    )
    said = refusal(net.save(tmp_path / "m.mindir", last))
    assert "Default/layer0/Conv2D-op" in said
    assert f"{next(iter(attribute))} = " in said


def test_operators_that_only_accelerators_run(tmp_path):
    """MindSpore has no CPU kernel for these, so the expected values come from NumPy."""
    rng = np.random.default_rng(0)
    x, dense, deep = (
        rng.normal(size=s).astype("f4") for s in [(1, 4, 4, 3), (5, 2, 2, 3), (2, 4, 1, 1)]
    )
    net = Writer(x.shape)
    last = {"format": "NHWC"}
    conv = net.node("Conv2D", b"x", net.weight(dense), stride=(1, 1, 2, 2), **last)
    outputs = [
        net.node("BiasAdd", conv, net.weight(np.arange(5)), **last),
        net.node("MaxPool", b"x", kernel_size=(1, 2, 2, 1), strides=(1, 2, 2, 1), **last),
        net.node("DepthwiseConv2dNative", b"x", net.weight(deep), stride=(1, 1, 1, 1), mode=3),
    ]
    statistics = [net.weight(np.full(4, value)) for value in (2, 1, 9, 9)]
    normalised = net.node("InstanceNorm", b"x", *statistics, epsilon=0.5)
    outputs.append(net.node("TupleGetItem", normalised, net.constant(0)))
    path = net.save(tmp_path / "m.mindir", net.node("MakeTuple", *outputs))
    blocks = x.reshape(1, 2, 2, 2, 2, 3)
    expected = [
        np.einsum("nyaxbc,oabc->nyxo", blocks, dense) + np.arange(5),
        blocks.max((2, 4)),
        np.einsum("nchw,mc->ncmhw", x, deep[:, :, 0, 0]).reshape(1, 8, 4, 3),
        (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 0.5) * 2 + 1,
    ]
    for got, want in zip(ic.Model.build(ic.load(path)).predict([x]), expected, strict=True):
        np.testing.assert_allclose(got, want, 0, 1e-5)


def test_declared_sizes_allocate_nothing(tmp_path):
    net = Writer((1, 4))
    last = net.node("Add", b"x", net.weight(np.ones(4)))
    net.model.graph.parameter[0].dims[:] = [2**16, 2**14]
    path = net.save(tmp_path / "m.mindir", last)
    assert "needs 4,294,967,296 bytes, but has 16" in refusal(path)
    assert peak_megabytes("inspect", path, code=2) < 200


def test_nesting_has_a_limit(tmp_path):
    value = 1
    for _ in range(40):
        value = (value,)
    net = Writer((1, 4))
    assert "more than 32 deep" in refusal(net.save(tmp_path / "value.mindir", net.constant(value)))

    net, last = Writer((1, 4)), b"x"
    for _ in range(2000):
        last = net.node("MakeTuple", last)
    assert "more than 32 deep" in refusal(net.save(tmp_path / "tuples.mindir", last))

    net, last = Writer((1, 4)), b"x"
    for _ in range(30):
        last = net.node("MakeTuple", last, last)
    assert "items" in refusal(net.save(tmp_path / "doubling.mindir", last))

    net = Writer((1, 4))
    loop = net.model.functions.add(name=b"loop")
    loop.input.add(name=b"y")
    loop.node.add(op_type=b"REF::loop", input=[b"y"], output=[b"z"])
    loop.output.add(name=b"z")
    assert "a loop" in refusal(net.save(tmp_path / "loop.mindir", net.node("REF::loop", b"x")))


def external_model(folder, location="weights.data"):
    """A model that adds 1, 2, 3, ... to its input, with those weights in a file of their own."""
    text = "(float[1,512] x) => (float[1,512] y) { y = Add(x, w) }"
    path = save_model(folder / "m.onnx", text, w=np.arange(512, dtype=np.float32))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.data")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def added(path):
    return ic.Model.build(ic.load(path)).predict([np.zeros((1, 512))])[0][0, :3].tolist()


@pytest.mark.parametrize(
    "location", ["../weights.data", "a/../../weights.data", "..\\weights.data", None]
)
def test_weights_outside_the_folder_are_refused(location, tmp_path):
    external_model(tmp_path)
    location = location or str(tmp_path / "weights.data")
    assert "outside its folder" in refusal(external_model(tmp_path / "inner", location))
    data = (MINDIR / "ms2.10_split_graph.mindir").read_bytes()
    model = ModelProto.FromString(data)
    model.graph.parameter[0].external_data.location = location.encode()
    (tmp_path / "inner/m.mindir").write_bytes(model.SerializeToString())
    assert "outside its folder" in refusal(tmp_path / "inner/m.mindir")


def test_the_hub_caches_symlinks_work(tmp_path):
    blobs, snapshot = external_model(tmp_path / "blobs").parent, tmp_path / "snapshots/abc/onnx"
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "11"), ("weights.data", "22")):
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert added(snapshot / "m.onnx") == [0, 1, 2]
    cli("convert", snapshot / "m.onnx", "-o", tmp_path / "whole.onnx")
    assert added(tmp_path / "whole.onnx") == [0, 1, 2]


def test_only_the_weights_may_be_a_symlink_too(tmp_path):
    path = external_model(tmp_path / "model")
    (path.parent / "weights.data").rename(tmp_path / "elsewhere")
    (path.parent / "weights.data").symlink_to(tmp_path / "elsewhere")
    assert added(path) == [0, 1, 2]


def test_external_weights_are_named_and_hashed(tmp_path, monkeypatch):
    monkeypatch.setattr("infer_cli.devices.choosing._MIN_CACHED_BYTES", 0)
    path = external_model(tmp_path)
    assert added(path) == [0, 1, 2]
    np.full(512, 7, np.float32).tofile(tmp_path / "weights.data")
    assert added(path) == [7, 7, 7]
    (tmp_path / "weights.data").write_bytes(bytes(100))
    with pytest.raises(ic.ModelError, match="cut off"):
        added(path)
    (tmp_path / "weights.data").unlink()
    assert "weights.data, which is missing" in refusal(path)


def test_versions_that_are_too_new(tmp_path):
    model = onnx.load(path := color_model(tmp_path / "m.onnx"))
    model.ir_version = 99
    onnx.save(model, path)
    said = cli("classify", PHOTOS, "-m", path, code=2).stderr
    assert "has IR version 99, but onnxruntime" in said
    assert "hint: upgrade onnxruntime, or have infer-cli convert" in said
    cli("convert", path, "-o", tmp_path / "older.onnx")
    assert len(records(PHOTOS, "-m", tmp_path / "older.onnx")) == 3
    model.ir_version, model.opset_import[0].version = 9, 99
    onnx.save(model, path)
    assert "uses opset 99" in cli("classify", PHOTOS, "-m", path, code=2).stderr


def test_a_folder_whose_name_is_not_utf8(tmp_path):
    model = color_model(tmp_path / "caf\udce9" / "m.onnx")
    assert len(records(PHOTOS, "-m", model)) == 3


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
