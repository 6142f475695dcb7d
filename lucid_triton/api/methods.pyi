# Written by `make stubs` from the table of ops.
# ruff: noqa: E501, F403, F405
from typing import Self

import torch

from ..ops.types import *

class Methods:
    def pad(
        self,
        pad_width: Widths,
        mode: Modes = "constant",
        value: Fills = 0,
        *,
        axes: Integers | None = None,
        out: Methods | torch.Tensor | None = None,
    ) -> Self:
        """Grow each axis at both ends, first axis first. A negative width trims."""
    def pad_to(
        self,
        shape: Integers | None = None,
        *,
        multiple: Integers | None = None,
        axes: Integers | None = None,
        align: Alignment = "start",
        mode: Modes = "constant",
        value: Fills = 0,
        out: Methods | torch.Tensor | None = None,
    ) -> Self:
        """Pad or trim to `shape`, or pad up to a `multiple`. `align` puts the data at the `start`, `center` or `end`."""
    def padding_nd(
        self, pre_padding: Integers, post_padding: Integers, *, out: Methods | torch.Tensor | None = None
    ) -> Self:
        """`IPaddingLayer`: zero-pad the last two axes; negative amounts trim."""
    def flip(self, axis: Integers | None = None, *, out: Methods | torch.Tensor | None = None) -> Self:
        """Reverse `axis`, or every axis, as `numpy.flip` does, but into a new tensor."""
    def roll(self, shift: Integers, axis: Integers | None = None, *, out: Methods | torch.Tensor | None = None) -> Self:
        """Shift elements around along `axis`, or through the flattened tensor, as `numpy.roll` does."""
    def tile(self, reps: Integers, *, interleave: bool = True, out: Methods | torch.Tensor | None = None) -> Self:
        """Repeat each element, as lucid's manual does; or with `interleave=False` the whole tensor, as `numpy.tile` does."""
    def repeat(
        self, repeats: Integers, axis: SupportsIndex | None = None, *, out: Methods | torch.Tensor | None = None
    ) -> Self:
        """Repeat the elements along `axis`, or of the flattened tensor, as `numpy.repeat` does."""
    def triu(
        self, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Methods | torch.Tensor | None = None
    ) -> Self:
        """Keep `column - row >= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""
    def tril(
        self, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Methods | torch.Tensor | None = None
    ) -> Self:
        """Keep `column - row <= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""
    def copy(
        self,
        *,
        dtype: DType | None = None,
        memory_format: MemoryFormat = torch.contiguous_format,
        out: Methods | torch.Tensor | None = None,
    ) -> Self:
        """Copy any view into a new dense tensor, converted to `dtype` if that is given."""
    def rearrange(self, /, pattern: str, *, out: Methods | torch.Tensor | None = None, **sizes: SupportsIndex) -> Self:
        """Split, reorder, merge and repeat axes by a pattern of einops' `rearrange` or `repeat`, into a new tensor."""
    def negative(self, *, out: Methods | torch.Tensor | None = None) -> Self:
        """Change the sign of each element, as `torch.neg` does. In a fused function, `-a` does the same."""
    def slice(
        self,
        start: Integers,
        shape: Integers,
        stride: Integers,
        *,
        mode: SliceMode = "strict_bounds",
        fill: Number = 0,
        axes: Integers | None = None,
        out: Methods | torch.Tensor | None = None,
    ) -> Self:
        """`ISliceLayer`: on each axis, output index `y < shape` reads `start + y * stride`."""
    def unfold(
        self,
        axis: SupportsIndex,
        size: SupportsIndex,
        step: SupportsIndex = 1,
        *,
        out: Methods | torch.Tensor | None = None,
    ) -> Self:
        """Take a window of `size` elements at every `step` along `axis`, as `torch.Tensor.unfold` does, into a new tensor."""
