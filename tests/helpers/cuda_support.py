"""What the tests of the cuda device share."""

import numpy as np
from common import (
    cat,
    encoded,
    save_model,
)
from PIL import Image

import infer_cli as ic
from infer_cli.runners.runner import RunOptions
from infer_cli.runners.starting import start_runner
from infer_cli.sources.source import BytesSource
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

EXACTLY = ic.Context("cuda", precision="fp32")
CPU = ic.Context("cpu")


def pixel_model(folder, steps, size=(40, 48), kind="float", channels_last=False):
    """Its classes are its input's values, so its scores show the tensor."""
    shape = (*size, 3) if channels_last else (3, *size)
    text = f"""({kind}[1,{",".join(map(str, shape))}] x) => (float[1,{np.prod(shape)}] y) {{
        wide = Cast<to=1>(x)  y = Flatten(wide) }}"""
    recipe = "".join(f"[[step]]\n{step}\n" for step in steps)
    return save_model(folder / "pixels.onnx", text, {"infer_cli.recipe": recipe})


def tensors(model, files, context, batch_size=None, **options):
    """What each file gives the model, or its kind of error; and how many the CPU decoded."""
    spec, decoded = resolve(ModelOptions(model, scores="raw", **options)), []
    runner = start_runner(spec, context, RunOptions(10**6, None, batch_size), None)
    sample = spec.preprocessor.sample
    spec.preprocessor.sample = lambda *given: (decoded.append(1), sample(*given))[1]
    size, results = runner.plan.batch_size, []
    for start in range(0, len(files), size):
        batch = [BytesSource("", data=data) for data in files[start : start + size]]
        results += runner.classify(batch, runner.options)
    runner.close()
    values = [r.error_kind or np.array([p.score for p in sorted(r.top)]) for r in results]
    return values, len(decoded)


def batch_size_on_the_card(model):
    return start_runner(resolve(ModelOptions(model)), EXACTLY, RunOptions(), None).plan.batch_size


def jpeg(picture, **settings):
    return encoded(picture, "JPEG", **{"quality": 95, "subsampling": 0} | settings)


def turned(orientation, **settings):
    (exif := Image.Exif())[274] = orientation
    return jpeg(cat((131, 97)), exif=exif, **settings)
