"""Cases that run models: shapes, buffers, float16, the model cache and threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from infer_cli.conformance.harness import Harness, cases_of, expect
from infer_cli.devices import registry
from infer_cli.devices.registry import DriverBug
from infer_cli.devices.tiny_graphs import add_graph, bias_graph, parse_model, to_graph
from infer_cli.errors import Error
from infer_cli.formats.graph import Graph
from infer_cli.support.arrays import Array

_THREADS = 4


class Shapes(Harness):
    """Fixed and dynamic input shapes."""

    def test_fixed(self) -> None:
        model = self.build_add("3,5,7,11")
        for _ in range(3):
            self.check_add(model, 3, 5, 7, 11)

    def test_scalar(self) -> None:
        self.check_add(self.build_add(""))

    def test_dynamic_batch(self) -> None:
        """A device without dynamic shapes is given a graph of fixed shapes for each size."""
        model = self.build_add("N,3")
        for size in (1, 7, 2, 7):
            self.check_add(model, size, 3)

    def test_every_size_dynamic(self) -> None:
        model = self.build_add("N,C,H,W")
        for shape in ((1, 3, 4, 4), (2, 1, 9, 5), (2, 1, 5, 9)):
            self.check_add(model, *shape)

    def test_sizes_that_do_not_fit(self) -> None:
        text = "(float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }"
        model = self.build(to_graph(parse_model(text)))
        with self.rejects("adding 2 values to 3"):
            model.predict([self.random(2), self.random(3)])
        self.check_add(model, 3)


class Inputs(Harness):
    """Missing, misshapen and unusual inputs."""

    def test_missing(self) -> None:
        with self.rejects("one input of two", "invalid_input"):
            self.build_add().predict([self.random(2, 3)])

    def test_wrong_shape(self) -> None:
        with self.rejects("a transposed input", "invalid_input"):
            self.build_add().predict([self.random(3, 2)] * 2)

    def test_found_by_name(self) -> None:
        signature = "(float[2] b, float[2] a) => (float[2] z, float[2] y)"
        model = self.build(to_graph(parse_model(signature + " { y = Add(a, a)  z = Add(y, b) }")))
        a, b = self.random(2), self.random(2)
        outputs = model.executable.run({"a": a, "b": b})
        self.check([outputs.get("y"), outputs.get("z")], [a + a, a + a + b])

    def test_infinity_and_nan(self) -> None:
        a = np.array([[np.inf, -np.inf, np.nan], [0, 1, -1]], np.float32)
        self.check(self.build_add().predict([a, np.ones_like(a)]), [a + 1])


class Buffers(Harness):
    """Arrays of any size and layout, and who owns their memory."""

    def test_one_value(self) -> None:
        self.check_add(self.build_add("1"), 1)

    def test_large(self) -> None:
        self.check_add(self.build_add("2049,2051"), 2049, 2051)

    def test_empty(self) -> None:
        """Either an empty result or a clear error will do."""
        model = self.build_add("N,3")
        try:
            self.check_add(model, 0, 3)
        except Error as error:
            expect(not isinstance(error, DriverBug), str(error))
        self.check_add(model, 2, 3)

    def test_strided(self) -> None:
        a, b = self.random(3, 2).T, self.random(4, 3)[::-2]
        self.check(self.build_add().predict([a, b]), [a + b])

    def test_read_only(self) -> None:
        a = np.frombuffer(self.random(6).tobytes(), np.float32).reshape(2, 3)
        b = np.broadcast_to(np.float32(2), (2, 3))
        self.check(self.build_add().predict([a, b]), [a + b])

    def test_inputs_are_left_alone(self) -> None:
        inputs = [self.random(2, 3), self.random(2, 3)]
        before = np.array(inputs)
        (y,) = self.build_add().predict(inputs)
        y[:] = 0
        unchanged = np.array_equal(inputs, before)
        expect(unchanged, "an input was changed, or shares the output's memory")

    def test_refilled_input_is_read_again(self) -> None:
        model, a = self.build_add(), self.random(2, 3)
        model.predict([a, a])
        a[:] = self.random(2, 3)
        self.check(model.predict([a, a]), [a + a])

    def test_outputs_outlast_later_runs_and_closing(self) -> None:
        model, a = self.build_add(), self.random(2, 3)
        first = model.predict([a, a])
        self.check_add(model, 2, 3)
        model.close()
        self.check_add(self.build_add(), 2, 3)
        self.check(first, [a + a])

    def test_closing_one_model_spares_another(self) -> None:
        first, second = self.build_add(), self.build_add()
        self.check_add(first, 2, 3)
        first.close()
        self.check_add(second, 2, 3)


class Float16(Harness):
    """Half precision is used when asked for, and only then."""

    def test_computing(self) -> None:
        self.skip_unless("fp16" in self.description.precisions, "float16")
        self.check_add(self.build_add("33,65", precision="fp16"), 33, 65, precision="fp16")

    def test_tensors(self) -> None:
        graph = add_graph("2,3", "float16")
        self.skip_unless(not self.device.refusals(graph, self.config()), "float16 tensors")
        a, b = (self.random(2, 3).astype(np.float16) for _ in range(2))
        self.check(self.build(graph).predict([a, b]), [a + b], "fp16")

    def test_fp32_is_not_float16(self) -> None:
        self.skip_unless("fp32" in self.description.precisions, "float32")
        a, b = np.full((2, 3), 1e5, np.float32), np.full((2, 3), 0.25, np.float32)
        (y,) = self.build_add().predict([a, b])
        expect(np.array_equal(y, a + b), f"100000 + 0.25 gave {y.flat[0]}")


class Cache(Harness):
    """Exporting a prepared model, and reloading it or rejecting a damaged export."""

    def _export(self) -> tuple[Graph, Array, Path]:
        """Export a graph that adds a random bias. Return the graph, the bias and the folder."""
        self.skip_unless(self.description.model_cache, "model cache")
        graph, folder = bias_graph(bias := self.random(32, 32)), self.temporary_folder()
        self.device.prepare(graph, self.config(), folder).close()
        return graph, bias, folder

    def test_exports_plain_files(self) -> None:
        paths = list(self._export()[2].iterdir())
        expect(paths and all(path.is_file() for path in paths), f"it exported {paths}")

    def test_reloads_from_another_place(self) -> None:
        graph, bias, folder = self._export()
        moved = folder.rename(self.temporary_folder() / "moved")
        folder.mkdir()
        for _ in range(2):
            executable, a = self.device.reload(moved, graph, self.config()), self.random(32, 32)
            self.check([executable.run({"a": a})["y"]], [a + bias])
            executable.close()

    def test_key_is_steady(self) -> None:
        self.skip_unless(self.description.model_cache, "model cache")
        devices = self.device, registry.open_device(self.info)
        keys = [device.cache_key(self.config()) for device in devices]
        expect(isinstance(keys[0], str) and keys[0] == keys[1], f"the keys are {keys}")

    def _check_damaged(self, what: str, damage: Callable[[Path], object]) -> None:
        graph, _, folder = self._export()
        damage(max(folder.iterdir(), key=lambda path: path.stat().st_size))
        with self.rejects(what, "invalid_cache"):
            self.device.reload(folder, graph, self.config())

    def test_empty_folder(self) -> None:
        graph = self._export()[0]
        with self.rejects("an empty cache", "invalid_cache"):
            self.device.reload(self.temporary_folder(), graph, self.config())

    def test_file_missing(self) -> None:
        self._check_damaged("a cache without its largest file", Path.unlink)

    def test_file_cut_short(self) -> None:
        def truncate(path: Path) -> None:
            path.write_bytes(path.read_bytes()[:99])

        self._check_damaged("a cache that is cut short", truncate)

    def test_of_another_model(self) -> None:
        folder = self._export()[2]
        with self.rejects("another model's cache", "invalid_cache"):
            self.device.reload(folder, bias_graph(self.random(32, 32)), self.config())


def _in_threads(work: Callable[[Any], None], items: Iterable[Any]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(work, items))


class Concurrency(Harness):
    """Running and building from several threads at once."""

    def test_runs_of_one_model(self) -> None:
        model, x = self.build_add("64,512", streams=_THREADS), self.random(64, 512)
        _in_threads(lambda n: self.check(model.predict([x * n, x]), [x * (n + 1)]), range(400))

    def test_runs_of_different_shapes(self) -> None:
        model, base = self.build_add("N,512", streams=_THREADS), self.random(5, 512)
        inputs = [base[n % 5 :] for n in range(200)]
        _in_threads(lambda x: self.check(model.predict([x, x]), [2 * x]), inputs)

    def test_builds(self) -> None:
        a = self.random(16, 16)
        jobs = [(bias_graph(a * n), a * (n + 1)) for n in range(24)]
        _in_threads(lambda job: self.check(self.build(job[0]).predict([a]), [job[1]]), jobs)

    def test_same_result_every_time(self) -> None:
        model, inputs = self.build_add("64,65"), [self.random(64, 65), self.random(64, 65)]
        results = {model.predict(inputs)[0].tobytes() for _ in range(200)}
        expect(len(results) == 1, f"200 runs gave {len(results)} different results")


CASES = list(cases_of(Shapes, Inputs, Buffers, Float16, Cache, Concurrency))
