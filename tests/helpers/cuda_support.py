"""What the tests of the cuda device share."""

import numpy as np
from common import (
    cat,
    encoded,
    save_model,
)
from PIL import Image

import infer_cli as ic
from infer_cli.runners.local import LocalEngine
from infer_cli.runners.runner import Asked
from infer_cli.sources.finder import Source
from infer_cli.spec.options import Choices
from infer_cli.spec.spec import Spec

EXACTLY = ic.Context("cuda", precision="fp32")
CPU = ic.Context("cpu")


def pixel_model(folder, steps, size=(40, 48), kind="float", channels_last=False):
    """Its classes are its input's values, so its scores show the tensor."""
    shape = (*size, 3) if channels_last else (3, *size)
    text = f"""({kind}[1,{",".join(map(str, shape))}] x) => (float[1,{np.prod(shape)}] y) {{
        wide = Cast<to=1>(x)  y = Flatten(wide) }}"""
    recipe = "".join(f"[[step]]\n{step}\n" for step in steps)
    return save_model(folder / "pixels.onnx", text, {"infer_cli.recipe": recipe})


def tensors(model, files, context, **choices):
    """What each file gives the model, or its kind of error; and how many the CPU decoded."""
    task, decoded = Spec(ic.load(model), Choices(scores="raw", **choices)), []
    engine = LocalEngine(task, context, Asked())
    tensor, task.tensor = task.tensor, lambda *given: (decoded.append(1), tensor(*given))[1]
    size, results = engine.plan.batch_size, []
    for start in range(0, len(files), size):
        part = files[start : start + size]
        results += engine.classify([Source("")] * len(part), part, Asked(top_k=10**6))
    engine.close()
    return [r.error_kind or np.array([p.score for p in sorted(r.top)]) for r in results], len(
        decoded
    )


def jpeg(picture, **settings):
    return encoded(picture, "JPEG", **{"quality": 95, "subsampling": 0} | settings)


def turned(orientation, **settings):
    (exif := Image.Exif())[274] = orientation
    return jpeg(cat((131, 97)), exif=exif, **settings)
