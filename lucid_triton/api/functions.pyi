# Written by `make stubs` from the table of ops.
# mypy: disable-error-code="overload-overlap, overload-cannot-match"
# ruff: noqa: E501, F403, F405
from collections.abc import Callable
from typing import Any, overload

import torch
from numpy.typing import ArrayLike

from ..ops.types import *
from .tensor import Tensor

FUNCTIONS: dict[str, Callable[..., Any]]

__all__ = [
    "concatenate",
    "copy",
    "flip",
    "negative",
    "pad",
    "pad_stack",
    "pad_to",
    "rearrange",
    "repeat",
    "reshape",
    "roll",
    "stack",
    "tile",
    "transpose",
    "tril",
    "triu",
    "unfold",
]

@overload
def pad(
    a: torch.Tensor,
    pad_width: Widths,
    mode: Modes = "constant",
    value: Fills = 0,
    *,
    axes: Integers | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Grow each axis at both ends, first axis first. A negative width trims."""

@overload
def pad(
    a: Tensor | ArrayLike,
    pad_width: Widths,
    mode: Modes = "constant",
    value: Fills = 0,
    *,
    axes: Integers | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Grow each axis at both ends, first axis first. A negative width trims."""

@overload
def pad_to(
    a: torch.Tensor,
    shape: Integers | None = None,
    *,
    multiple: Integers | None = None,
    axes: Integers | None = None,
    align: Alignment = "start",
    mode: Modes = "constant",
    value: Fills = 0,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Pad or trim to `shape`, or pad up to a `multiple`. `align` puts the data at the `start`, `center` or `end`."""

@overload
def pad_to(
    a: Tensor | ArrayLike,
    shape: Integers | None = None,
    *,
    multiple: Integers | None = None,
    axes: Integers | None = None,
    align: Alignment = "start",
    mode: Modes = "constant",
    value: Fills = 0,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Pad or trim to `shape`, or pad up to a `multiple`. `align` puts the data at the `start`, `center` or `end`."""

@overload
def padding_nd(
    input: torch.Tensor, pre_padding: Integers, post_padding: Integers, *, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """`IPaddingLayer`: zero-pad the last two axes; negative amounts trim."""

@overload
def padding_nd(
    input: Tensor | ArrayLike,
    pre_padding: Integers,
    post_padding: Integers,
    *,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """`IPaddingLayer`: zero-pad the last two axes; negative amounts trim."""

@overload
def flip(a: torch.Tensor, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None) -> torch.Tensor:
    """Reverse `axis`, or every axis, as `numpy.flip` does, but into a new tensor."""

@overload
def flip(a: Tensor | ArrayLike, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None) -> Tensor:
    """Reverse `axis`, or every axis, as `numpy.flip` does, but into a new tensor."""

@overload
def roll(
    a: torch.Tensor, shift: Integers, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Shift elements around along `axis`, or through the flattened tensor, as `numpy.roll` does."""

@overload
def roll(
    a: Tensor | ArrayLike, shift: Integers, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None
) -> Tensor:
    """Shift elements around along `axis`, or through the flattened tensor, as `numpy.roll` does."""

@overload
def transpose(a: torch.Tensor, axes: Integers | None = None) -> torch.Tensor:
    """Permute the axes, or reverse them. The result is a view, except in a fused function, which moves the data."""

@overload
def transpose(a: Tensor | ArrayLike, axes: Integers | None = None) -> Tensor:
    """Permute the axes, or reverse them. The result is a view, except in a fused function, which moves the data."""

@overload
def tile(
    a: torch.Tensor, reps: Integers, *, interleave: bool = True, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Repeat each element, as lucid's manual does; or with `interleave=False` the whole tensor, as `numpy.tile` does."""

@overload
def tile(
    a: Tensor | ArrayLike, reps: Integers, *, interleave: bool = True, out: Tensor | torch.Tensor | None = None
) -> Tensor:
    """Repeat each element, as lucid's manual does; or with `interleave=False` the whole tensor, as `numpy.tile` does."""

@overload
def repeat(
    a: torch.Tensor, repeats: Integers, axis: SupportsIndex | None = None, *, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Repeat the elements along `axis`, or of the flattened tensor, as `numpy.repeat` does."""

@overload
def repeat(
    a: Tensor | ArrayLike,
    repeats: Integers,
    axis: SupportsIndex | None = None,
    *,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Repeat the elements along `axis`, or of the flattened tensor, as `numpy.repeat` does."""

@overload
def triu(
    a: torch.Tensor, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Keep `column - row >= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""

@overload
def triu(
    *, input_: torch.Tensor, diagonal: SupportsIndex = 0, value: Number = 0, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Keep `column - row >= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""

@overload
def triu(
    a: Tensor | ArrayLike, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Tensor | torch.Tensor | None = None
) -> Tensor:
    """Keep `column - row >= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""

@overload
def triu(
    *,
    input_: Tensor | ArrayLike,
    diagonal: SupportsIndex = 0,
    value: Number = 0,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Keep `column - row >= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""

@overload
def tril(
    a: torch.Tensor, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Keep `column - row <= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""

@overload
def tril(
    *, input_: torch.Tensor, diagonal: SupportsIndex = 0, value: Number = 0, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Keep `column - row <= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""

@overload
def tril(
    a: Tensor | ArrayLike, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Tensor | torch.Tensor | None = None
) -> Tensor:
    """Keep `column - row <= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""

@overload
def tril(
    *,
    input_: Tensor | ArrayLike,
    diagonal: SupportsIndex = 0,
    value: Number = 0,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Keep `column - row <= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place."""

@overload
def concatenate(
    tensors: Sequence[torch.Tensor],
    /,
    axis: SupportsIndex | None = 0,
    *,
    dtype: DType | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Join tensors along `axis`, or flattened if that is None, as `numpy.concatenate` does."""

@overload
def concatenate(
    tensors: Sequence[Tensor | ArrayLike],
    /,
    axis: SupportsIndex | None = 0,
    *,
    dtype: DType | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Join tensors along `axis`, or flattened if that is None, as `numpy.concatenate` does."""

@overload
def stack(
    tensors: Sequence[torch.Tensor],
    /,
    axis: SupportsIndex = 0,
    *,
    dtype: DType | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Join tensors of one shape along a new `axis`, as `numpy.stack` does. Otherwise it is like `concatenate`."""

@overload
def stack(
    tensors: Sequence[Tensor | ArrayLike],
    /,
    axis: SupportsIndex = 0,
    *,
    dtype: DType | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Join tensors of one shape along a new `axis`, as `numpy.stack` does. Otherwise it is like `concatenate`."""

@overload
def copy(
    a: torch.Tensor,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = torch.contiguous_format,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Copy any view into a new dense tensor, converted to `dtype` if that is given."""

@overload
def copy(
    a: Tensor | ArrayLike,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = torch.contiguous_format,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Copy any view into a new dense tensor, converted to `dtype` if that is given."""

@overload
def rearrange(
    a: torch.Tensor, /, pattern: str, *, out: Tensor | torch.Tensor | None = None, **sizes: SupportsIndex
) -> torch.Tensor:
    """Split, reorder, merge and repeat axes by a pattern of einops' `rearrange` or `repeat`, into a new tensor."""

@overload
def rearrange(
    a: Tensor | ArrayLike, /, pattern: str, *, out: Tensor | torch.Tensor | None = None, **sizes: SupportsIndex
) -> Tensor:
    """Split, reorder, merge and repeat axes by a pattern of einops' `rearrange` or `repeat`, into a new tensor."""

@overload
def reshape(a: torch.Tensor, shape: Integers) -> torch.Tensor:
    """Give the elements another shape, in which one size may be -1. Outside a fused function this is torch's `reshape`."""

@overload
def reshape(a: Tensor | ArrayLike, shape: Integers) -> Tensor:
    """Give the elements another shape, in which one size may be -1. Outside a fused function this is torch's `reshape`."""

@overload
def negative(a: torch.Tensor, *, out: Tensor | torch.Tensor | None = None) -> torch.Tensor:
    """Change the sign of each element, as `torch.neg` does. In a fused function, `-a` does the same."""

@overload
def negative(a: Tensor | ArrayLike, *, out: Tensor | torch.Tensor | None = None) -> Tensor:
    """Change the sign of each element, as `torch.neg` does. In a fused function, `-a` does the same."""

@overload
def slice(
    input: torch.Tensor,
    start: Integers,
    shape: Integers,
    stride: Integers,
    *,
    mode: SliceMode = "strict_bounds",
    fill: Number = 0,
    axes: Integers | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """`ISliceLayer`: on each axis, output index `y < shape` reads `start + y * stride`."""

@overload
def slice(
    input: Tensor | ArrayLike,
    start: Integers,
    shape: Integers,
    stride: Integers,
    *,
    mode: SliceMode = "strict_bounds",
    fill: Number = 0,
    axes: Integers | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """`ISliceLayer`: on each axis, output index `y < shape` reads `start + y * stride`."""

@overload
def pad_stack(
    tensors: Sequence[torch.Tensor],
    *,
    value: Number = 0,
    multiple: Integers | None = None,
    align: Alignment = "start",
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Pad tensors of one rank to the largest size on each axis, and stack them on a new first axis, in one launch."""

@overload
def pad_stack(
    tensors: Sequence[Tensor | ArrayLike],
    *,
    value: Number = 0,
    multiple: Integers | None = None,
    align: Alignment = "start",
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Pad tensors of one rank to the largest size on each axis, and stack them on a new first axis, in one launch."""

@overload
def unfold(
    a: torch.Tensor,
    axis: SupportsIndex,
    size: SupportsIndex,
    step: SupportsIndex = 1,
    *,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Take a window of `size` elements at every `step` along `axis`, as `torch.Tensor.unfold` does, into a new tensor."""

@overload
def unfold(
    a: Tensor | ArrayLike,
    axis: SupportsIndex,
    size: SupportsIndex,
    step: SupportsIndex = 1,
    *,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Take a window of `size` elements at every `step` along `axis`, as `torch.Tensor.unfold` does, into a new tensor."""
