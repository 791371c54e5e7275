"""Options that mean the same in every command that has them."""

import re
from pathlib import Path
from typing import Any

import click

from infer_cli.cli.arguments import Decorator, flag, number, option, together
from infer_cli.devices.context import PERFORMANCE_MODES, PRECISIONS, PRIORITIES
from infer_cli.jobs.writers import FORMATS
from infer_cli.sources.urls import is_url
from infer_cli.spec.heads import HEADS


class _LocalPath(click.Path):
    """A URL would otherwise be taken for a folder named `s3:`, and be quoted with its secrets."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and is_url(value):
            self.fail("it takes a path on this machine, and not a URL", param, ctx)
        return super().convert(value, param, ctx)


class _File(_LocalPath):
    """A file's name, which `-` never is. With `allow_dash`, `-` is the same as naming no file."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "-" and not self.allow_dash:
            reason = "it takes a file, not stdin or stdout; ./- is a file of that name"
            self.fail(reason, param, ctx)
        if isinstance(value, str) and value.endswith("/"):
            self.fail(f"{value!r} names a folder", param, ctx)
        return None if value == "-" else super().convert(value, param, ctx)


FILE = _File(dir_okay=False, readable=False, path_type=Path)
FILE_OR_STDOUT = _File(dir_okay=False, readable=False, path_type=Path, allow_dash=True)
FOLDER = _LocalPath(file_okay=False, path_type=Path)
NAME_OR_STDIN = _LocalPath(readable=False, allow_dash=True)
POSITIVE = click.FloatRange(0, min_open=True)
COUNT = click.IntRange(min=1)

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def amount(ctx: click.Context, param: click.Parameter, value: str | None) -> int | None:
    """Parse a number of bytes or pixels, which may have a unit."""
    if value is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\d\d?)?) ?([kmg]i?)?[bp]?", value.lower())
    if not match or (count := int(float(match[1]) * _UNITS[match[2] or ""])) < 1:
        raise click.BadParameter(f"{value!r} is not an amount such as 500000, 600M or 2GiB")
    return count


def _color(ctx: click.Context, param: click.Parameter, value: str | None) -> Any:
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


def _key_values(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> Any:
    if wrong := [value for value in values if "=" not in value[1:]]:
        raise click.BadParameter(f"{wrong[0]!r} is not KEY=VALUE")
    return dict(value.split("=", 1) for value in values)


loading = together(
    option(
        "--arch NAME",
        "The architecture of weights that come without a config, as timm or torchvision names it.",
    ),
    option("--key-file", "The key of an encrypted MindIR export.", type=FILE),
)

model = together(
    option(
        "-m --model MODEL",
        "A file, a folder, hf:ORG/REPO[/FILE], or resnet50 (the default), resnet18, vit-base. "
        "With --classes the default is siglip.",
        envvar="INFER_CLI_MODEL",
    ),
    loading,
)

backbone = together(
    option(
        "-m --model MODEL",
        "The backbone: any model, or siglip (the default); dinov2-small and resnet18 are quicker.",
    ),
    loading,
    option("--output-name NAME", "Take this output as the features."),
)

recipe = together(
    option(
        "--recipe NAME|FILE",
        "Preprocessing: a TOML file, or mindspore, mindspore-1.3, torchvision, ultralytics, "
        "keras-caffe, keras-tf, keras-torch, keras-none, caffe, teachable-machine, tagger, "
        "paddleocr. By default the model's own.",
    ),
    flag(
        "--exact", "Use the stored pixels at full size: no rotation, colour management or blending."
    ),
    option(
        "--background COLOUR",
        "What shows through transparency: a name, #RRGGBB or R,G,B. By default white.",
        callback=_color,
    ),
)

limits = together(
    option("--max-pixels N", "Refuse larger pictures. By default 300M.", callback=amount),
    option("--max-bytes N", "Refuse larger files. By default 1GiB.", callback=amount),
)

encoding = option(
    "--encoding NAME",
    "Of label, class, truth and list files that are not Unicode, such as cp1252 or gbk.",
)

classes = together(
    option(
        "--classes A,B,C",
        "Classify by these words, with an image-text model.",
        multiple=True,
        callback=lambda ctx, param, lists: ",".join(lists) if lists else None,
    ),
    option("--classes-file", "The same from a list, or from TOML with descriptions.", type=FILE),
    option("--groups FILE|everyday", "Answer with groups of the model's classes."),
    option("--labels", "A label file. By default the model's own.", type=FILE),
    encoding,
    option("--label-offset N", "The index of the first label's class.", type=int),
    option(
        "--scores",
        "What to apply to the model's output. auto decides from the graph.",
        type=click.Choice(["auto", *HEADS]),
        default="auto",
    ),
    option("--output-name NAME", "Which output holds the classes."),
    number(
        "--threshold X",
        "For two classes, the score at which the second begins. For a multi-label model, give "
        "every label that reaches it.",
    ),
)

threads = option(
    "--threads N",
    "By default, the processors that this process may use.",
    type=click.IntRange(1, 1024),
    envvar="INFER_CLI_THREADS",
)

device_option = option(
    "--device-option KEY=VALUE",
    "A setting of the first device's own. Repeat it for more.",
    multiple=True,
    callback=_key_values,
)

device_settings = together(
    device_option,
    option(
        "--performance-mode",
        "How much power to trade for speed, on a device that can.",
        type=click.Choice(PERFORMANCE_MODES),
    ),
    option(
        "--precision",
        "By default the device's own; a long job on a CPU takes guarded bf16 if it can.",
        type=click.Choice(PRECISIONS),
    ),
)

device = together(
    option(
        "--device NAME",
        "Where to run: auto (the default), cpu, openvino[:CPU|GPU|NPU], cuda[:N], "
        "opencl[:N], ascend[:N], "
        "ort:PROVIDER, service[:SOCKET], a plugin, or a comma list in order of preference.",
        envvar="INFER_CLI_DEVICE",
    ),
    device_settings,
    threads,
)

priority = option(
    "--priority", "Against the other clients of a service.", type=click.Choice(PRIORITIES)
)


def output_file(metavar: str, help: str = "The file to write.") -> Decorator:
    return option(f"-o --output {metavar}", help, type=FILE, required=True)


def records(output: click.Path) -> Decorator:
    return together(
        option("-k --top-k N", "How many classes.", type=COUNT, default=1),
        option(
            "--format",
            "How records are written. By default the ending of -o decides, or else text.",
            type=click.Choice(FORMATS),
        ),
        option("-o --output", "Write the records to this file.", type=output),
        flag("--overwrite", "Replace an output that was left unfinished."),
        option(
            "--report FILE.html",
            "Write a page in which to review and correct the results.",
            type=FILE,
        ),
    )


selection = together(
    option("--include GLOB", "Take only images that match.", multiple=True),
    option("--exclude GLOB", "Skip files or folders that match.", multiple=True),
    flag("--raw", "Take camera RAW files too."),
    flag("--list-skipped", "Name each file that is passed over."),
)

batch_size = option("--batch-size N", "Images in each call.", type=COUNT)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
