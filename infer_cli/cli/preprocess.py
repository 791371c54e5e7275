from pathlib import Path

import click

from infer_cli.cli import console, options
from infer_cli.cli.arguments import typed_options
from infer_cli.cli.help import Command
from infer_cli.errors import Error, ImageError
from infer_cli.spec.options import ModelOptions


@click.command(cls=Command, examples=["preprocess photo.jpg -m model.onnx -o seen.png"])
@click.argument("image")
@options.output_file("OUT", "An .npy or .png file.")
@options.model
@options.recipe
@options.limits
@typed_options
def preprocess(image: str, model: ModelOptions, output: Path) -> None:
    """Write the tensor that classify would feed.

    An .npy holds it exactly, as a batch of one. A .png shows it, with the normalisation undone.
    """
    import numpy as np

    from infer_cli.jobs.destinations import refuse_to_overwrite
    from infer_cli.sources import folder
    from infer_cli.sources.kinds import source_named
    from infer_cli.spec.resolver import Resolver
    from infer_cli.support import files

    if (ending := output.suffix.lower()) not in (".npy", ".png"):
        raise Error(f"cannot tell the format from the name {output}", hint="end it in .npy or .png")
    if folder.claims(image):
        raise Error(f"{image} is a folder", hint="name one image")
    if not (source := source_named(image)).exists():
        raise Error(f"there is no {source.name}")
    model = model.allowing_no_head()
    preprocessor = Resolver(model).preprocessor
    refuse_to_overwrite(output, [image, *model.graph.files, *model.files])
    if isinstance(sample := source.to_sample(preprocessor), ImageError):
        console.say("error", f"{source.name}: {sample}")
        raise click.exceptions.Exit(1)
    with files.replacing(output) as file:
        if ending == ".npy":
            np.save(file, preprocessor.stack([sample], 1))
        else:
            preprocessor.recipe.preview(sample).save(file, "PNG")
