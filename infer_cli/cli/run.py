from pathlib import Path

import click

from infer_cli.cli import options
from infer_cli.cli.arguments import typed_options
from infer_cli.cli.help import Command
from infer_cli.devices.context import Context
from infer_cli.spec.options import ModelOptions


@click.command(cls=Command, examples=["run model.onnx inputs.npz -o outputs.npz"])
@click.argument("model")
@click.argument("inputs", type=options.FILE, metavar="INPUTS.npz")
@options.output_file("OUT.npz")
@options.loading
@options.device
@options.priority
@typed_options
def run(model: ModelOptions, context: Context, inputs: Path, output: Path) -> None:
    """Run any graph on raw tensors.

    The keys of INPUTS.npz are input names, or input_0, input_1, ... and other keys are ignored.
    The results are saved as output_0, output_1, ...
    """
    from infer_cli.devices.model import Model
    from infer_cli.formats import tensor_files
    from infer_cli.jobs.destinations import check_destinations, check_ending

    check_ending(output, ".npz")
    check_destinations([output], [inputs, *model.graph.files, *model.files])
    arrays = tensor_files.read_inputs(inputs, model.graph.inputs)
    with Model.build(model.graph, context) as built:
        tensor_files.write_outputs(output, built.predict(arrays))
