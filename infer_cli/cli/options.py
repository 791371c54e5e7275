"""Options that mean the same in every command that has them."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from infer_cli.devices.context import PERFORMANCE_MODES, PRECISIONS, PRIORITIES
from infer_cli.jobs.writers import FORMATS
from infer_cli.models import DEFAULT_MODEL
from infer_cli.spec.heads import HEADS

Command = TypeVar("Command", bound=Callable[..., Any])


class _File(click.Path):
    """A file's name, which `-` never is. With `allow_dash`, `-` is the same as naming no file."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "-" and not self.allow_dash:
            self.fail(
                "it takes a file, not stdin or stdout; ./- is a file of that name", param, ctx
            )
        if isinstance(value, str) and value.endswith("/"):
            self.fail(f"{value!r} names a folder", param, ctx)
        return None if value == "-" else super().convert(value, param, ctx)


FILE = _File(dir_okay=False, readable=False, path_type=Path)
FILE_OR_STDOUT = _File(dir_okay=False, readable=False, path_type=Path, allow_dash=True)
POSITIVE = click.FloatRange(0, min_open=True)
COUNT = click.IntRange(min=1)

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def amount(context: click.Context, option: click.Parameter, value: str | None) -> int | None:
    """Parse a number of bytes or pixels, which may have a unit."""
    if value is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?([kmg]i?)?[bp]?", value.lower())
    if not match or (count := int(float(match[1]) * _UNITS[match[2] or ""])) < 1:
        raise click.BadParameter(f"{value!r} is not an amount such as 500000, 600M or 2GiB")
    return count


def _color(context: click.Context, option: click.Parameter, value: str | None) -> Any:
    if value is None:
        return None
    from PIL import ImageColor

    try:
        if re.fullmatch(r"[\d ]+,[\d ]+,[\d ]+", value):
            return tuple(map(int, value.split(",")))
        name = f"#{value}" if re.fullmatch("[0-9a-fA-F]{6}", value) else value
        return ImageColor.getrgb(name)[:3]
    except ValueError:
        raise click.BadParameter(f"{value!r} is not a colour such as black or '#808080'") from None


def _key_values(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    if wrong := [value for value in values if "=" not in value[1:]]:
        raise click.BadParameter(f"{wrong[0]!r} is not KEY=VALUE")
    return dict(value.split("=", 1) for value in values)


def _finite(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not abs(value) < float("inf"):
        raise click.BadParameter(f"{value} is not a number")
    return value


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Combine several options into one decorator."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def output_file(metavar: str, help: str = "The file to write.") -> Callable[[Command], Command]:
    return click.option("-o", "--output", type=FILE, required=True, metavar=metavar, help=help)


def number(name: str, metavar: str, help: str, **more: Any) -> Callable[[Command], Command]:
    """Declare an option that takes a finite float."""
    more.setdefault("type", float)
    return click.option(name, callback=_finite, metavar=metavar, help=help, **more)


def choice(
    name: str, choices: Iterable[str], help: str, **more: Any
) -> Callable[[Command], Command]:
    return click.option(name, type=click.Choice([*choices]), help=help, **more)


key_file = click.option("--key-file", type=FILE, help="The key of an encrypted MindIR export.")

model = together(
    click.option(
        "-m",
        "--model",
        default=DEFAULT_MODEL,
        envvar="INFER_CLI_MODEL",
        metavar="MODEL",
        help="A file, a folder, hf:ORG/REPO[/FILE], or resnet50 (the default), resnet18, vit-base.",
    ),
    key_file,
)

recipe = together(
    click.option(
        "--recipe",
        metavar="NAME|FILE",
        help="Preprocessing: a TOML file, or mindspore, mindspore-1.3, torchvision, ultralytics, "
        "keras-caffe, keras-tf, keras-torch, keras-none. By default the model's own.",
    ),
    click.option(
        "--exact",
        is_flag=True,
        help="Use the stored pixels at full size: no rotation, colour management or blending.",
    ),
    click.option(
        "--background",
        metavar="COLOUR",
        callback=_color,
        help="What shows through transparency: a name, #RRGGBB or R,G,B. By default white.",
    ),
)

limits = together(
    click.option(
        "--max-pixels",
        metavar="N",
        callback=amount,
        help="Refuse larger pictures. By default 300M.",
    ),
    click.option(
        "--max-bytes", metavar="N", callback=amount, help="Refuse larger files. By default 1GiB."
    ),
)

classes = together(
    click.option("--labels", type=FILE, help="A label file. By default the model's own."),
    click.option(
        "--label-offset", type=int, metavar="N", help="The index of the first label's class."
    ),
    choice(
        "--scores",
        ["auto", *HEADS],
        "What to apply to the model's output. auto decides from the graph.",
        default="auto",
    ),
    click.option("--output-name", metavar="NAME", help="Which output holds the classes."),
)

threads = click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    envvar="INFER_CLI_THREADS",
    metavar="N",
    help="By default, the processors that this process may use.",
)

device_option = click.option(
    "--device-option",
    multiple=True,
    callback=_key_values,
    metavar="KEY=VALUE",
    help="A setting of the first device's own. Repeat it for more.",
)

device_settings = together(
    device_option,
    choice(
        "--performance-mode",
        PERFORMANCE_MODES,
        "How much power to trade for speed, on a device that can.",
    ),
    choice("--precision", PRECISIONS, "By default the device's own."),
)

device = together(
    click.option(
        "--device",
        envvar="INFER_CLI_DEVICE",
        metavar="NAME",
        help="Where to run: auto (the default), cpu, cuda[:N], opencl[:N], ascend[:N], "
        "ort:PROVIDER, service[:SOCKET], a plugin, or a comma list in order of preference.",
    ),
    device_settings,
    threads,
)

priority = choice("--priority", PRIORITIES, "Against the other clients of a service.")


def records(output: click.Path) -> Callable[[Command], Command]:
    return together(
        click.option("-k", "--top-k", type=COUNT, default=1, metavar="N", help="How many classes."),
        choice(
            "--format",
            FORMATS,
            "How records are written. By default the ending of -o decides, or else text.",
        ),
        click.option("-o", "--output", type=output, help="Write the records to this file."),
        click.option(
            "--overwrite", is_flag=True, help="Replace an output that was left unfinished."
        ),
        click.option(
            "--report", type=FILE, metavar="FILE.html", help="Write a page with thumbnails."
        ),
    )


globs = together(
    click.option("--include", multiple=True, metavar="GLOB", help="Take only images that match."),
    click.option(
        "--exclude", multiple=True, metavar="GLOB", help="Skip files or folders that match."
    ),
)

batch_size = click.option("--batch-size", type=COUNT, metavar="N", help="Images in each call.")

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
