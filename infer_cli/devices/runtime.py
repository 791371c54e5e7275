"""onnxruntime sessions. Other modules import onnxruntime from here, with telemetry turned off."""

import os
import re
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read at import.

import onnxruntime as onnxruntime

from infer_cli.devices.interface import Config, Executable, Refusal, Tensors, Timing
from infer_cli.errors import DeviceError, ModelError
from infer_cli.formats.graph import Graph
from infer_cli.formats.onnx_loader import OLDEST_OPSET

VERSION: str = onnxruntime.__version__
IS_OLD = tuple(map(int, re.findall(r"\d+", VERSION)[:2])) < (1, 32)
"""Whether this onnxruntime may have the bugs of 1.24 that are known to be gone in 1.32."""
CPU = "CPUExecutionProvider"
InvalidArgument: type[Exception] = onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument

_KNOWN_DOMAINS = ("", "ai.onnx", "com.microsoft", "com.ms")
_FATAL_ONLY = 4  # Errors reach us as exceptions, and need not be logged as well.


def can_open(path: Path) -> bool:
    """Whether onnxruntime can open a path, which has to be valid UTF-8."""
    return os.fsencode(path).decode(errors="replace") == str(path)


def session_options(config: Config, optimize: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    # Each caller of run() is itself one of the threads that work on it.
    options.intra_op_num_threads = max(1, config.threads - config.streams + 1)
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_profiling = config.profile
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def simplified(model: bytes, name: str) -> bytes:
    """Return the model after those of onnxruntime's optimisations that leave it standard ONNX."""
    import tempfile

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_prepacking", "1")
    disabled = ["MatMulAddFusion", *_buggy_optimizers(["MaxPool"])]
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(path := Path(folder, "model.onnx"))
        try:
            onnxruntime.InferenceSession(model, options, [CPU], disabled_optimizers=disabled)
        except Exception as error:
            raise _explain_load_failure(name, error) from error
        return path.read_bytes()


def refuse_custom_nodes(graph: Graph) -> list[Refusal]:
    return [
        Refusal(operator, node, f"a custom operator from {domain}")
        for domain, operator, node in graph.summary["custom_nodes"]
        if ".".join(domain.split(".")[:2]) not in _KNOWN_DOMAINS
    ]


def _buggy_optimizers(operators: Collection[str]) -> list[str]:
    """List the optimisers to turn off. Old releases wrongly fold a Pad of zeros into a pooling."""
    pools = "MaxPool" in operators or "AveragePool" in operators
    return ["Pad_Fusion"] if IS_OLD and pools else []


class OrtSession(Executable):
    """A model loaded into onnxruntime. `lock`, if given, is held while running and closing."""

    def __init__(
        self,
        graph: Graph,
        model: Path | bytes,
        options: Any,
        providers: list[Any] | None,
        lock: AbstractContextManager[Any] | None = None,
    ) -> None:
        self._lock = lock or nullcontext()
        self._output_names = [output.name for output in graph.outputs]
        if isinstance(model, Path) and not can_open(model):
            model = graph.to_onnx().SerializeToString()
        if options.enable_profiling:
            import tempfile

            self._scratch = tempfile.TemporaryDirectory()
            options.profile_file_prefix = os.path.join(self._scratch.name, "profile")
        disabled = _buggy_optimizers(graph.summary["operators"])
        try:
            self._session = onnxruntime.InferenceSession(
                model, options, providers, enable_fallback=False, disabled_optimizers=disabled
            )
        except Exception as error:  # Its exceptions share no base of their own.
            raise _explain_load_failure(graph.name, error, graph.summary["opset"]) from error
        self.providers: list[str] = self._session.get_providers()

    def placement(self) -> list[tuple[str, str, str]]:
        """Return each node's provider, operator and name."""
        parts = self._session.get_provider_graph_assignment_info()
        return [(p.ep_name, n.op_type, n.name) for p in parts for n in p.get_nodes()]

    def run(self, inputs: Tensors) -> Tensors:
        try:
            with self._lock:
                outputs = self._session.run(self._output_names, inputs)
        except Exception as error:
            reason = error_text(error)
            out_of_memory = re.search("(?i)failed to allocate|out of memory|bad_alloc", reason)
            kind = "out_of_memory" if out_of_memory else "failed"
            raise DeviceError(f"the model failed while running: {reason}", kind) from error
        return dict(zip(self._output_names, outputs))

    def timings(self) -> list[Timing]:
        import json

        with open(self._session.end_profiling(), errors="replace") as file:
            events = json.load(file, strict=False)
        kernels = (event for event in events if event["name"].endswith("_kernel_time"))
        timings = (Timing(event["args"]["op_name"], event["dur"] / 1e6) for event in kernels)
        # These three take the time of the nodes inside them, which are listed too.
        return [timing for timing in timings if timing.operator not in ("If", "Loop", "Scan")]

    def close(self) -> None:
        with self._lock:
            self._session = None


def _explain_load_failure(name: str, error: Exception, opset: int | None = None) -> ModelError:
    reason = error_text(error)
    if match := re.search(r"IR version: (\d+), max supported IR version: (\d+)", reason):
        limit = f"onnxruntime {VERSION} reads up to {match[2]}"
        hint = "upgrade onnxruntime, or have infer-cli convert write it with an older version"
        return ModelError(f"{name} has IR version {match[1]}, but {limit}", hint=hint)
    if match := re.search(r"Opset (\d+) is under development.* opset (\d+)", reason):
        message = f"{name} uses opset {match[1]}, but onnxruntime {VERSION} runs up to {match[2]}"
        hint = f"upgrade onnxruntime, or export the model with opset_version={match[2]}"
        return ModelError(message, hint=hint)
    if opset and opset < OLDEST_OPSET:  # The loader has tried to upgrade it.
        problem = f"uses ONNX opset {opset}, which is too old to run, and cannot be upgraded"
        hint = f"get a later version of the model, or export it with opset {OLDEST_OPSET} or later"
        return ModelError(f"{name} {problem}: {reason}", hint=hint)
    return ModelError(f"onnxruntime {VERSION} cannot load {name}: {reason}")


def error_text(error: BaseException) -> str:
    """Return an error's message without onnxruntime's status codes and C++ source positions."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    return re.sub(r"\S+\.(?:cc|h):\d+ [^(]*\([^)]*\)(?: const)? ", "", text)
