from pathlib import Path
from typing import Any

import click

from infer_cli.cli import options


@click.command()
@click.argument("model")
@click.argument("inputs", type=options.FILE, metavar="INPUTS.npz")
@click.option(
    "-o", "--output", type=options.FILE, required=True, metavar="OUT.npz", help="The file to write."
)
@options.key_file
@options.device
@options.priority
def run(inputs: Path, output: Path, **given: Any) -> None:
    """Run any graph on raw tensors.

    The keys of INPUTS.npz are input names, or input_0, input_1, ... and other keys are ignored.
    The results are saved as output_0, output_1, ...
    """
    from infer_cli.devices.model import Model
    from infer_cli.formats import tensor_files
    from infer_cli.jobs.destinations import check_destinations, check_ending

    check_ending(output, ".npz")
    graph = options.graph_from(given)
    check_destinations([output], [inputs, *options.files_read(given, graph)])
    arrays = tensor_files.read_inputs(inputs, graph.inputs)
    with Model.build(graph, options.context_from(given)) as model:
        tensor_files.write_outputs(output, model.predict(arrays))
