from pathlib import Path
from typing import Any

import click

from infer_cli.cli import console, options
from infer_cli.errors import Error, ImageError


@click.command()
@click.argument("image")
@click.option(
    "-o", "--output", type=options.FILE, required=True, metavar="OUT", help="An .npy or .png file."
)
@options.model
@options.recipe
@options.limits
def preprocess(image: str, output: Path, **given: Any) -> None:
    """Write the tensor that classify would feed.

    An .npy holds it exactly, as a batch of one. A .png shows it, with the normalisation undone.
    """
    import numpy as np

    from infer_cli.preprocess.preview import preview
    from infer_cli.sources.finder import STDIN, Source
    from infer_cli.sources.reading import opened
    from infer_cli.spec.spec import Spec
    from infer_cli.support import files

    if (ending := output.suffix.lower()) not in (".npy", ".png"):
        raise Error(f"cannot tell the format from the name {output}", hint="end it in .npy or .png")
    if image != STDIN and not Path(image).exists():
        raise Error(f"there is no {image}")
    if image != STDIN and Path(image).is_dir():
        raise Error(f"{image} is a folder", hint="name one image")
    spec = Spec(options.graph_from(given), options.choices_from(given))
    files.refuse_to_overwrite(output, [image, *options.files_read(given, spec.graph)])
    try:
        with opened(Source(image), spec.recipe.decode.max_bytes) as data:
            tensor = spec.tensor(data)
    except ImageError as error:
        console.say("error", f"{image}: {error}")
        raise click.exceptions.Exit(1) from None
    with files.replacing(output) as file:
        if ending == ".npy":
            np.save(file, spec.stack([tensor], 1))
        else:
            preview(tensor, spec.recipe.steps).save(file, "PNG")
