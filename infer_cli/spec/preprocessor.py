"""`Preprocessor`: a recipe, applied to make the tensors that one model's input takes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from infer_cli.errors import ImageError
from infer_cli.formats.graph import shape_text
from infer_cli.preprocess.execute import Execute, OnStage
from infer_cli.preprocess.recipe import Recipe
from infer_cli.spec.image_input import ImageInput
from infer_cli.support.arrays import Array, stacked


class Preprocessor:
    """Makes samples and batches. A sample is the tensor for one image, without the batch axis."""

    def __init__(self, input: ImageInput, recipe: Recipe, simd: bool = False) -> None:
        self.input, self.recipe, self.simd = input, recipe, simd

    def __reduce__(self) -> tuple[type["Preprocessor"], tuple[ImageInput, Recipe, bool]]:
        return Preprocessor, (self.input, self.recipe, self.simd)

    @cached_property
    def chain(self) -> Execute:
        return Execute([self.recipe.decode, *self.recipe.steps], shortcuts=True, simd=self.simd)

    @cached_property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of a sample. If that varies with the image, it is a typical one."""
        if None in self.input.sample_shape:
            return self.recipe.trial_sample().shape
        return tuple(size or 0 for size in self.input.sample_shape)

    @property
    def is_uniform(self) -> bool:
        """Whether all samples have one shape, so that they can share a batch."""
        return bool(self.input.fixed_size) or self.recipe.is_uniform

    def sample(self, content: object, on_stage: OnStage | None = None) -> Array:
        """Decode and transform one image, or raise `ImageError`."""
        sample, wanted = self.chain.run(content, on_stage), self.input.sample_shape
        if any(want and want != got for want, got in zip(wanted, sample.shape)):
            made = f"the recipe makes it {shape_text(sample.shape)}"
            raise ImageError(f"{made}, but the model takes {shape_text(wanted)}", "wrong_size")
        return sample

    def stack(self, samples: Sequence[Array], size: int) -> Array:
        """Make a batch of `size`, repeating the last sample to fill it."""
        padding = [samples[-1]] * (size - len(samples))
        batch = samples[0] if size == 1 else stacked([*samples, *padding])
        return batch.reshape(self.input.batch_shape(size, samples[0].shape))

    def noise(self, count: int) -> list[Array]:
        """Make seeded random samples, each dimmer than the last, to try a model with."""
        dtype = self.input.tensor.dtype
        values = np.random.default_rng(0).random((count, *self.sample_shape))
        values *= np.linspace(1, 0.2, count)[:, None, None, None]
        return list((values if dtype.kind == "f" else values * 127).astype(dtype))
