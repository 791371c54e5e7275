"""Preparing a Spec on a device, and starting the runner that suits that device."""

from infer_cli.devices.choosing import choose_device
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.devices.model import Model
from infer_cli.errors import Error
from infer_cli.runners import batching
from infer_cli.runners.local import LocalRunner
from infer_cli.runners.runner import RunOptions, SpecInfo
from infer_cli.runners.threads import ThreadRunner
from infer_cli.spec.spec import Spec
from infer_cli.support.cpus import usable_cpus


def start_runner(
    spec: Spec, context: Context, options: RunOptions, count: int | None, profile: bool = False
) -> LocalRunner:
    """Start a runner that is sized for `count` images. None means many, or an unknown number.

    With `profile`, the model records the time of each operator. The batch size must then be one
    that an earlier runner chose, since a trial of it would be recorded too.
    """
    check_min_score(spec, options.min_score)
    threads = context.threads or usable_cpus()
    streams = batching.streams_for(spec, threads, options.batch_size, count)
    model = Model(spec.graph, choose_device(spec.graph, context, streams, profile))
    if DeviceInfo(model.device).kind == "cuda" and spec.preprocessor.is_uniform:
        from infer_cli.runners.cuda.runner import CudaRunner

        return CudaRunner(spec, model, options, trial=not profile)
    return ThreadRunner(spec, model, options, threads, streams, trial=not profile)


def check_min_score(spec: Spec, min_score: float | None) -> None:
    if min_score is not None and spec.output.meaning == "indices":
        raise Error("--min-score needs scores, and this model gives only a class index")
    if min_score is not None and min_score > 1 and spec.head.gives_probabilities:
        raise Error(f"--min-score is {min_score:g}, but scores run from 0 to 1")


def spec_info(spec: Spec) -> SpecInfo:
    return SpecInfo(
        model=spec.model.digest,
        recipe=spec.recipe.tables(),
        max_bytes=spec.recipe.decode.max_bytes,
        labels=list(spec.labels.names),
        scores=spec.head.name,
        output_name=spec.output.tensor.name,
        classes=spec.classes,
        batch_size=batching.batch_size(spec, None),
        files=[*map(str, spec.files)],
        min_score=spec.min_score,
        threshold=spec.threshold,
        is_multi_label=spec.is_multi_label,
    )
