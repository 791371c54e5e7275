"""Cases on running: shapes, buffers, float16, the model cache and threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from infer_cli.conformance import graphs
from infer_cli.conformance.trial import Trial, case, expect
from infer_cli.devices import registry
from infer_cli.devices.registry import DriverBug
from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.support.arrays import Array

_THREADS = 4


@case("shapes")
def fixed(trial: Trial) -> None:
    model = trial.adder("3,5,7,11")
    for _ in range(3):
        trial.adds(model, 3, 5, 7, 11)


@case("shapes")
def scalar(trial: Trial) -> None:
    trial.adds(trial.adder(""))


@case("shapes")
def dynamic_batch(trial: Trial) -> None:
    """A device without dynamic shapes gets these as fixed ones."""
    model = trial.adder("N,3")
    for size in (1, 7, 2, 7):
        trial.adds(model, size, 3)


@case("shapes")
def every_size_dynamic(trial: Trial) -> None:
    model = trial.adder("N,C,H,W")
    for shape in ((1, 3, 4, 4), (2, 1, 9, 5), (2, 1, 5, 9)):
        trial.adds(model, *shape)


@case("shapes")
def sizes_that_do_not_fit(trial: Trial) -> None:
    text = "(float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }"
    model = trial.build(graphs.loaded(graphs.spelt(text)))
    with trial.rejects("adding 2 values to 3"):
        model.predict([trial.values(2), trial.values(3)])
    trial.adds(model, 3)


@case("inputs")
def missing(trial: Trial) -> None:
    with trial.rejects("one input of two", "invalid_input"):
        trial.adder().predict([trial.values(2, 3)])


@case("inputs")
def wrong_shape(trial: Trial) -> None:
    with trial.rejects("a transposed input", "invalid_input"):
        trial.adder().predict([trial.values(3, 2)] * 2)


@case("inputs")
def found_by_name(trial: Trial) -> None:
    text = "(float[2] b, float[2] a) => (float[2] z, float[2] y) { y = Add(a, a)  z = Add(y, b) }"
    a, b = trial.values(2), trial.values(2)
    outputs = trial.build(graphs.loaded(graphs.spelt(text))).executable.run({"a": a, "b": b})
    trial.same([outputs.get("y"), outputs.get("z")], [a + a, a + a + b])


@case("inputs")
def infinity_and_nan(trial: Trial) -> None:
    a = np.array([[np.inf, -np.inf, np.nan], [0, 1, -1]], np.float32)
    trial.same(trial.adder().predict([a, np.ones_like(a)]), [a + 1])


@case("buffers")
def one_value(trial: Trial) -> None:
    trial.adds(trial.adder("1"), 1)


@case("buffers")
def large(trial: Trial) -> None:
    trial.adds(trial.adder("2049,2051"), 2049, 2051)


@case("buffers")
def empty(trial: Trial) -> None:
    """Either an empty result or a clear error will do."""
    model = trial.adder("N,3")
    try:
        trial.adds(model, 0, 3)
    except Error as error:
        expect(not isinstance(error, DriverBug), str(error))
    trial.adds(model, 2, 3)


@case("buffers")
def strided(trial: Trial) -> None:
    a, b = trial.values(3, 2).T, trial.values(4, 3)[::-2]
    trial.same(trial.adder().predict([a, b]), [a + b])


@case("buffers")
def read_only(trial: Trial) -> None:
    a = np.frombuffer(trial.values(6).tobytes(), np.float32).reshape(2, 3)
    b = np.broadcast_to(np.float32(2), (2, 3))
    trial.same(trial.adder().predict([a, b]), [a + b])


@case("buffers")
def inputs_are_left_alone(trial: Trial) -> None:
    inputs = [trial.values(2, 3), trial.values(2, 3)]
    before = np.array(inputs)
    (y,) = trial.adder().predict(inputs)
    y[:] = 0
    expect(np.array_equal(inputs, before), "an input was changed, or shares the output's memory")


@case("buffers")
def refilled_input_is_read_again(trial: Trial) -> None:
    model, a = trial.adder(), trial.values(2, 3)
    model.predict([a, a])
    a[:] = trial.values(2, 3)
    trial.same(model.predict([a, a]), [a + a])


@case("buffers")
def outputs_outlast_later_runs_and_closing(trial: Trial) -> None:
    model, a = trial.adder(), trial.values(2, 3)
    first = model.predict([a, a])
    trial.adds(model, 2, 3)
    model.close()
    trial.adds(trial.adder(), 2, 3)
    trial.same(first, [a + a])


@case("buffers")
def closing_one_model_spares_another(trial: Trial) -> None:
    first, second = trial.adder(), trial.adder()
    trial.adds(first, 2, 3)
    first.close()
    trial.adds(second, 2, 3)


@case("float16")
def computing(trial: Trial) -> None:
    trial.needs("fp16" in trial.offers.precisions, "float16")
    trial.adds(trial.adder("33,65", precision="fp16"), 33, 65, precision="fp16")


@case("float16")
def tensors(trial: Trial) -> None:
    graph = graphs.adding("2,3", "float16")
    trial.needs(not trial.device.refusals(graph, trial.config()), "float16 tensors")
    a, b = (trial.values(2, 3).astype(np.float16) for _ in range(2))
    trial.same(trial.build(graph).predict([a, b]), [a + b], "fp16")


@case("float16")
def fp32_is_not_float16(trial: Trial) -> None:
    trial.needs("fp32" in trial.offers.precisions, "float32")
    a, b = np.full((2, 3), 1e5, np.float32), np.full((2, 3), 0.25, np.float32)
    (y,) = trial.adder().predict([a, b])
    expect(np.array_equal(y, a + b), f"100000 + 0.25 gave {y.flat[0]}")


def _exported(trial: Trial) -> tuple[Graph, Array, Path]:
    trial.needs(trial.offers.model_cache, "model cache")
    graph, folder = graphs.shifting(by := trial.values(32, 32)), trial.folder()
    trial.device.prepare(graph, trial.config(), folder).close()
    return graph, by, folder


@case("cache")
def exports_plain_files(trial: Trial) -> None:
    made = list(_exported(trial)[2].iterdir())
    expect(made and all(path.is_file() for path in made), f"it exported {made}")


@case("cache")
def reloads_from_another_place(trial: Trial) -> None:
    graph, by, folder = _exported(trial)
    moved = folder.rename(trial.folder() / "moved")
    folder.mkdir()
    for _ in range(2):
        executable, a = trial.device.reload(moved, graph, trial.config()), trial.values(32, 32)
        trial.same([executable.run({"a": a})["y"]], [a + by])
        executable.close()


@case("cache")
def key_is_steady(trial: Trial) -> None:
    trial.needs(trial.offers.model_cache, "model cache")
    keys = [d.cache_key(trial.config()) for d in (trial.device, registry.open_device(trial.info))]
    expect(isinstance(keys[0], str) and keys[0] == keys[1], f"the keys are {keys}")


def _spoilt(trial: Trial, what: str, spoil: Callable[[Path], object]) -> None:
    graph, _, folder = _exported(trial)
    spoil(max(folder.iterdir(), key=lambda path: path.stat().st_size))
    with trial.rejects(what, "invalid_cache"):
        trial.device.reload(folder, graph, trial.config())


@case("cache")
def empty_folder(trial: Trial) -> None:
    graph = _exported(trial)[0]
    with trial.rejects("an empty cache", "invalid_cache"):
        trial.device.reload(trial.folder(), graph, trial.config())


@case("cache")
def file_missing(trial: Trial) -> None:
    _spoilt(trial, "a cache without its largest file", Path.unlink)


@case("cache")
def file_cut_short(trial: Trial) -> None:
    _spoilt(
        trial, "a cache that is cut short", lambda path: path.write_bytes(path.read_bytes()[:99])
    )


@case("cache")
def of_another_model(trial: Trial) -> None:
    folder = _exported(trial)[2]
    with trial.rejects("another model's cache", "invalid_cache"):
        trial.device.reload(folder, graphs.shifting(trial.values(32, 32)), trial.config())


def _in_threads(work: Callable[[int], None], times: int) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(work, range(times)))


@case("concurrency")
def runs_of_one_model(trial: Trial) -> None:
    model, base = trial.adder("64,512", streams=_THREADS), trial.values(64, 512)
    _in_threads(lambda n: trial.same(model.predict([base * n, base]), [base * (n + 1)]), 400)


@case("concurrency")
def runs_of_different_shapes(trial: Trial) -> None:
    model, base = trial.adder("N,512", streams=_THREADS), trial.values(5, 512)
    _in_threads(lambda n: trial.same(model.predict([base[n % 5 :]] * 2), [2 * base[n % 5 :]]), 200)


@case("concurrency")
def builds(trial: Trial) -> None:
    a = trial.values(16, 16)
    shifted = [graphs.shifting(a * n) for n in range(24)]
    _in_threads(lambda n: trial.same(trial.build(shifted[n]).predict([a]), [a * (n + 1)]), 24)


@case("concurrency")
def same_result_every_time(trial: Trial) -> None:
    model, inputs = trial.adder("64,65"), [trial.values(64, 65), trial.values(64, 65)]
    results = {model.predict(inputs)[0].tobytes() for _ in range(200)}
    expect(len(results) == 1, f"200 runs gave {len(results)} different results")
