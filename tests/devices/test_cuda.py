"""The cuda device. Most tests run on a stand-in, and again on a card if there is one."""

import numpy as np
import pytest
from common import (
    DATA,
    MEAN,
    PHOTOS,
    STD,
    assert_matches,
    cat,
    cli,
    either_set,
    encoded,
    inputs_of,
    save_model,
)
from cuda_support import CPU, EXACTLY, jpeg, tensors, turned

import infer_cli as ic
from infer_cli.conformance import suite
from infer_cli.devices import nvidia

torch = pytest.importorskip("torch")


def test_the_conformance_suite_passes(gpu):
    outcomes = [
        o for o in suite.run(ic.Context("cuda")) if gpu == "card" or "timings" not in o.name
    ]
    assert [o for o in outcomes if o.result == "failed"] == []
    assert sum(o.result == "passed" for o in outcomes) > 150


@pytest.mark.parametrize("which, part", [("selection", 0), *(("whole", n) for n in (0, 3, 6, 9))])
def test_mindir_classifiers_give_mindspores_outputs_alone_and_in_batches(
    gpu, which, part, tmp_path
):
    (tmp_path / "a.jpg").write_bytes(turned(1))
    (tmp_path / "b.png").write_bytes(encoded(cat((50, 60)).rotate(90)))
    (tmp_path / "c.jpg").write_bytes(jpeg(cat((64, 64)).point(lambda level: level // 8)))
    count, paths = 0, sorted(either_set(which, "mindir").glob("*.mindir"))
    for path in paths[part::12] if which == "whole" else paths:
        try:
            expected = list(
                ic.classify(tmp_path, graph := ic.load(path), context=CPU, scores="raw")
            )
            recorded = np.load(path.with_name(path.stem.removesuffix("_graph") + ".npz"))
        except (ic.Error, FileNotFoundError):
            continue
        count += 1
        for precision, tolerance in (("fp32", 1e-3), ("fp16", 2e-2)):
            context = ic.Context("cuda", precision=precision)
            if precision == "fp32" and "fp16" not in path.name and "train" not in path.name:
                assert_matches(
                    ic.Model.build(graph, context).predict(inputs_of(recorded)), recorded, 1e-4
                )
            got = ic.classify(tmp_path, graph, context=context, scores="raw", batch_size=8)
            scores = [[r.score or 0 for r in results] for results in (got, expected)]
            assert scores[0] == pytest.approx(scores[1], rel=0.03, abs=0.01 + tolerance), path.name
    assert count > (10 if which == "whole" else 25)


def test_a_vit_gives_the_cpus_logits(gpu):
    graph = ic.load(DATA / "mindir/ms1.10_vit.mindir" if gpu == "card" else "vit-base")
    x = np.random.default_rng(0).normal(size=[size or 1 for size in graph.inputs[0].shape])
    (got,), (expected,) = (ic.Model.build(graph, c).predict([x]) for c in (EXACTLY, CPU))
    np.testing.assert_allclose(got, expected, atol=1e-3)


@pytest.mark.parametrize(
    "body",
    [
        "r = Relu(x)  c = Clip(r, tiny)  y = Log(c)",
        "s = Mul(x, x)  m = ReduceMean(s)  r = Sqrt(m)  y = Div(x, r)",
        "y, mask = Dropout(x)",
        """m = ReduceMax<keepdims=0>(x)  big = Greater(m, tiny)  y = If(big) <
            then_branch = a () => (float[3] r) { k = Constant<value=float {1}>()  r = Add(x, k) },
            else_branch = b () => (float[3] r) { k = Constant<value=float {9}>()  r = Add(x, k) }
            >""",
    ],
    ids=["a tiny bound", "a square", "an unread mask", "one name in two branches"],
)
def test_awkward_graphs_in_float16(gpu, tmp_path, body):
    text = f"(float[3] x) => (float[3] y) {{ {body} }}"
    graph = ic.load(save_model(tmp_path / "m.onnx", text, tiny=np.float32([1e-12])))
    got, expected = (
        ic.Model.build(graph, c).predict([[-2.0, 300, 5]]) for c in (ic.Context("cuda"), CPU)
    )
    np.testing.assert_allclose(got, expected, 2e-3)


def assert_as_on_the_cpu(folder, body, opset=20, **weights):
    """`body` makes `r` from `x`, which is 1 x 3 x 12 x 10. It runs alone and in a batch."""
    text = f"(float[1,3,12,10] x) => (float[1,N] y) {{ {body}  y = Flatten<axis=0>(r) }}"
    steps = f'op="resize"\nsize=[12,10]\n[[step]]\nop="normalize"\nmean={MEAN}\nstd={STD}'
    recipe = {"infer_cli.recipe": f"[[step]]\n{steps}"}
    model = save_model(folder / "m.onnx", text, recipe, opset, **weights)
    files = [encoded(cat((12, 12)).rotate(angle)) for angle in (0, 90, 180)]
    expected, _ = tensors(model, files, CPU)
    for context, tolerance in ((EXACTLY, 1e-4), (ic.Context("cuda"), 2e-2)):
        np.testing.assert_allclose(tensors(model, files, context)[0], expected, atol=tolerance)


@pytest.mark.parametrize("how", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(
    "mode",
    [
        'mode="linear"',
        'mode="cubic", cubic_coeff_a=-0.5',
        *(f'nearest_mode="{p}{n}"' for p in ("", "round_prefer_") for n in ("floor", "ceil")),
    ],
)
def test_resize(gpu, tmp_path, mode, how):
    node = f'Resize<{mode}, coordinate_transformation_mode="{how}">'
    body = f"""a = {node}(x, , scales)  b = {node}(x, , , sizes)
        c = Flatten(a)  d = Flatten(b)  r = Concat<axis=1>(c, d)"""
    scales, sizes = np.float32([1, 1, 2, 0.7]), np.array([1, 3, 1, 23])
    assert_as_on_the_cpu(tmp_path, body, scales=scales, sizes=sizes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    "opset, node",
    [
        (7, "Upsample<scales=[1.0, 1.0, 2.5, 3.0], {}>(x)"),
        (9, "Upsample<{}>(x, up)"),
        (10, "Resize<{}>(x, up)"),
        (10, "Resize<{}>(x, down)"),
        (11, "Resize<{}>(x, none, up)"),
    ],
)
def test_resize_keeps_the_meaning_of_an_old_opset(gpu, tmp_path, opset, node, mode):
    scales = {"up": [1, 1, 2.5, 3], "down": [1, 1, 0.7, 0.4], "none": []}
    body = "r = " + node.format(f'mode="{mode}"')
    assert_as_on_the_cpu(tmp_path, body, opset, **{n: np.float32(x) for n, x in scales.items()})


@pytest.mark.parametrize(
    "body",
    [
        "r = Attention(x, x, x)",
        "k = Neg(x)  r = Attention<scale=0.1>(x, k, x, bias)",
        "m = Greater(bias, zero)  k = ReduceMean(x, one)  r = Attention(x, k, k, m)",
        "t = ReduceMean<keepdims=0>(x, one)  r = Attention<q_num_heads=2, kv_num_heads=2>(t, t, t)",
        "r = GroupNormalization<num_groups=1, epsilon=0.1>(x, three, three)",
        "r = RMSNormalization<axis=-1, epsilon=0.1>(x, ten)",
        "r = Swish<alpha=0.5>(x)",
    ],
)
def test_the_operators_of_recent_transformer_exports(gpu, tmp_path, body):
    shapes = {"bias": (12, 12), "three": 3, "ten": 10}
    random = np.random.default_rng(0)
    weights = {name: np.float32(random.normal(size=shape)) for name, shape in shapes.items()}
    assert_as_on_the_cpu(tmp_path, body, 24, zero=np.float32(0), one=np.array([1]), **weights)


@pytest.mark.parametrize("bias", ["", ", b"])
@pytest.mark.parametrize("size", [[1, 1], [4, 5], [5, 3], [12, 10]])
def test_a_convolution_over_patches(gpu, tmp_path, size, bias):
    random = np.random.default_rng(0)
    w, b = (np.float32(random.normal(size=shape) / 20) for shape in ((4, 3, *size), 4))
    assert_as_on_the_cpu(tmp_path, f"r = Conv<strides={size}>(x, w{bias})", w=w, b=b)


def test_auto_takes_the_card_if_it_can_run_the_model_and_says_so(gpu, tmp_path, caplog):
    assert ic.Model.build(ic.load(DATA / "mindir/ms2.10_lenet.mindir")).device == "cuda"
    assert "running on cuda" in caplog.text
    other = ic.load(save_model(tmp_path / "m.onnx", "(float[2,2] x) => (float y) { y = Det(x) }"))
    assert ic.Model.build(other).device == "cpu"
    assert "running on cpu, because cuda cannot run 1 of 1 nodes: Det" in caplog.text


@pytest.mark.skipif(bool(nvidia.usable_cards()), reason="there is an NVIDIA card")
def test_without_a_card_it_says_what_is_missing_and_imports_nothing():
    command = ["classify", PHOTOS, "-m", DATA / "mindir/ms2.10_lenet.mindir", "--device"]
    assert "cuda is unavailable" in cli(*command, "cuda", code=2).stderr
    report = cli(*command, "cuda,auto", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "numpy" in imported and "torch" not in imported
