# Written by `make stubs` from the table of ops.
# mypy: disable-error-code="overload-overlap, overload-cannot-match"
# ruff: noqa: F403, F405
from collections.abc import Callable
from typing import Any, overload

import torch
from numpy.typing import ArrayLike

from ..ops.types import *
from .tensor import Tensor

FUNCTIONS: dict[str, Callable[..., Any]]

__all__ = ["flip", "pad", "pad_stack", "pad_to", "repeat", "roll", "tile", "transpose", "tril", "triu"]

@overload
def pad(
    a: torch.Tensor,
    /,
    pad_width: Widths,
    mode: Modes = "constant",
    value: Number = 0,
    *,
    axes: Integers | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Grow each axis at both ends, first axis first. A negative width trims.

    >>> import lucid_triton as lucid
    >>> lucid.pad([1, 2, 3], (2, 3)).tolist()
    [0, 0, 1, 2, 3, 0, 0, 0]
    >>> lucid.pad([[1, 2], [3, 4]], ((1, 0), (0, 1)), mode=("constant", "wrap")).tolist()
    [[0, 0, 0], [1, 2, 1], [3, 4, 3]]

    `pad_width` is one width, one `(before, after)` pair, a flat before and after for each axis, or an entry per axis.
    `mode` is `constant`, `reflect`, `symmetric`, `edge` or `wrap`, or one of them per axis. `axes` limits the axes.
    """

@overload
def pad(
    a: Tensor | ArrayLike,
    /,
    pad_width: Widths,
    mode: Modes = "constant",
    value: Number = 0,
    *,
    axes: Integers | None = None,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Grow each axis at both ends, first axis first. A negative width trims.

    >>> import lucid_triton as lucid
    >>> lucid.pad([1, 2, 3], (2, 3)).tolist()
    [0, 0, 1, 2, 3, 0, 0, 0]
    >>> lucid.pad([[1, 2], [3, 4]], ((1, 0), (0, 1)), mode=("constant", "wrap")).tolist()
    [[0, 0, 0], [1, 2, 1], [3, 4, 3]]

    `pad_width` is one width, one `(before, after)` pair, a flat before and after for each axis, or an entry per axis.
    `mode` is `constant`, `reflect`, `symmetric`, `edge` or `wrap`, or one of them per axis. `axes` limits the axes.
    """

@overload
def pad_to(
    a: torch.Tensor,
    /,
    shape: Integers | None = None,
    *,
    multiple: Integers | None = None,
    axes: Integers | None = None,
    align: Alignment = "start",
    mode: Modes = "constant",
    value: Number = 0,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Pad or trim to `shape`, or pad up to a `multiple`. `align` puts the data at the `start`, `center` or `end`.

    >>> import lucid_triton as lucid
    >>> lucid.pad_to([1, 2, 3], multiple=4).tolist()
    [1, 2, 3, 0]
    >>> lucid.pad_to([1, 2, 3, 4, 5], 3, align="center").tolist()
    [2, 3, 4]
    """

@overload
def pad_to(
    a: Tensor | ArrayLike,
    /,
    shape: Integers | None = None,
    *,
    multiple: Integers | None = None,
    axes: Integers | None = None,
    align: Alignment = "start",
    mode: Modes = "constant",
    value: Number = 0,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Pad or trim to `shape`, or pad up to a `multiple`. `align` puts the data at the `start`, `center` or `end`.

    >>> import lucid_triton as lucid
    >>> lucid.pad_to([1, 2, 3], multiple=4).tolist()
    [1, 2, 3, 0]
    >>> lucid.pad_to([1, 2, 3, 4, 5], 3, align="center").tolist()
    [2, 3, 4]
    """

@overload
def padding_nd(
    input: torch.Tensor, pre_padding: Integers, post_padding: Integers, *, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """`IPaddingLayer`: zero-pad the last two axes; negative amounts trim.

    >>> import lucid_triton as lucid
    >>> lucid.tensorrt.padding_nd(lucid.Tensor([[[[1.0, 2.0]]]]), (0, 1), (1, -1)).tolist()
    [[[[0.0, 1.0], [0.0, 0.0]]]]

    TensorRT's limits hold: rank 4 or more; int8, int32, float16 or float32; at most 2^31 - 1 elements.
    A list of integers counts as int32 if they fit.
    """

@overload
def padding_nd(
    input: Tensor | ArrayLike,
    pre_padding: Integers,
    post_padding: Integers,
    *,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """`IPaddingLayer`: zero-pad the last two axes; negative amounts trim.

    >>> import lucid_triton as lucid
    >>> lucid.tensorrt.padding_nd(lucid.Tensor([[[[1.0, 2.0]]]]), (0, 1), (1, -1)).tolist()
    [[[[0.0, 1.0], [0.0, 0.0]]]]

    TensorRT's limits hold: rank 4 or more; int8, int32, float16 or float32; at most 2^31 - 1 elements.
    A list of integers counts as int32 if they fit.
    """

@overload
def flip(a: torch.Tensor, /, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None) -> torch.Tensor:
    """Reverse `axis`, or every axis, as `numpy.flip` does, but into a new tensor.

    >>> import lucid_triton as lucid
    >>> lucid.flip([[1, 2], [3, 4]], 1).tolist()
    [[2, 1], [4, 3]]
    """

@overload
def flip(a: Tensor | ArrayLike, /, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None) -> Tensor:
    """Reverse `axis`, or every axis, as `numpy.flip` does, but into a new tensor.

    >>> import lucid_triton as lucid
    >>> lucid.flip([[1, 2], [3, 4]], 1).tolist()
    [[2, 1], [4, 3]]
    """

@overload
def roll(
    a: torch.Tensor, /, shift: Integers, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Shift elements around along `axis`, or through the flattened tensor, as `numpy.roll` does.

    >>> import lucid_triton as lucid
    >>> lucid.roll([1, 2, 3, 4], 1).tolist()
    [4, 1, 2, 3]
    """

@overload
def roll(
    a: Tensor | ArrayLike, /, shift: Integers, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None
) -> Tensor:
    """Shift elements around along `axis`, or through the flattened tensor, as `numpy.roll` does.

    >>> import lucid_triton as lucid
    >>> lucid.roll([1, 2, 3, 4], 1).tolist()
    [4, 1, 2, 3]
    """

@overload
def transpose(a: torch.Tensor, /, axes: Integers | None = None) -> torch.Tensor:
    """Permute the axes, or reverse them. The result is a view, except in a fused function, which moves the data.

    >>> import lucid_triton as lucid
    >>> lucid.transpose([[1, 2], [3, 4]]).tolist()
    [[1, 3], [2, 4]]

    Two axes of a higher rank are swapped.
    """

@overload
def transpose(a: Tensor | ArrayLike, /, axes: Integers | None = None) -> Tensor:
    """Permute the axes, or reverse them. The result is a view, except in a fused function, which moves the data.

    >>> import lucid_triton as lucid
    >>> lucid.transpose([[1, 2], [3, 4]]).tolist()
    [[1, 3], [2, 4]]

    Two axes of a higher rank are swapped.
    """

@overload
def tile(
    a: torch.Tensor, /, reps: Integers, *, interleave: bool = True, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Repeat each element, as lucid's manual does; or with `interleave=False` the whole tensor, as `numpy.tile` does.

    >>> import lucid_triton as lucid
    >>> lucid.tile([1, 2, 3], 2).tolist()
    [1, 1, 2, 2, 3, 3]
    >>> lucid.tile([1, 2, 3], 2, interleave=False).tolist()
    [1, 2, 3, 1, 2, 3]

    By default an integer applies to every axis, and a sequence must match the rank.
    """

@overload
def tile(
    a: Tensor | ArrayLike, /, reps: Integers, *, interleave: bool = True, out: Tensor | torch.Tensor | None = None
) -> Tensor:
    """Repeat each element, as lucid's manual does; or with `interleave=False` the whole tensor, as `numpy.tile` does.

    >>> import lucid_triton as lucid
    >>> lucid.tile([1, 2, 3], 2).tolist()
    [1, 1, 2, 2, 3, 3]
    >>> lucid.tile([1, 2, 3], 2, interleave=False).tolist()
    [1, 2, 3, 1, 2, 3]

    By default an integer applies to every axis, and a sequence must match the rank.
    """

@overload
def repeat(
    a: torch.Tensor,
    /,
    repeats: Integers,
    axis: SupportsIndex | None = None,
    *,
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Repeat the elements along `axis`, or of the flattened tensor, as `numpy.repeat` does.

    >>> import lucid_triton as lucid
    >>> lucid.repeat([[1, 2], [3, 4]], 2, axis=1).tolist()
    [[1, 1, 2, 2], [3, 3, 4, 4]]
    >>> lucid.repeat([4, 5, 6], [2, 0, 1]).tolist()
    [4, 4, 6]
    """

@overload
def repeat(
    a: Tensor | ArrayLike,
    /,
    repeats: Integers,
    axis: SupportsIndex | None = None,
    *,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Repeat the elements along `axis`, or of the flattened tensor, as `numpy.repeat` does.

    >>> import lucid_triton as lucid
    >>> lucid.repeat([[1, 2], [3, 4]], 2, axis=1).tolist()
    [[1, 1, 2, 2], [3, 3, 4, 4]]
    >>> lucid.repeat([4, 5, 6], [2, 0, 1]).tolist()
    [4, 4, 6]
    """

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
    """`ISliceLayer`: on each axis, output index `y < shape` reads `start + y * stride`.

    >>> import lucid_triton as lucid
    >>> lucid.tensorrt.slice([[0, 2, 4], [1, 3, 5]], (1, 0), (1, 2), (1, 2)).tolist()
    [[1, 5]]

    Out of bounds, `strict_bounds` raises; `fill`, `clamp`, `wrap` and `reflect` do as they say. A negative position is
    out of bounds, not counted from the end.
    """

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
    """`ISliceLayer`: on each axis, output index `y < shape` reads `start + y * stride`.

    >>> import lucid_triton as lucid
    >>> lucid.tensorrt.slice([[0, 2, 4], [1, 3, 5]], (1, 0), (1, 2), (1, 2)).tolist()
    [[1, 5]]

    Out of bounds, `strict_bounds` raises; `fill`, `clamp`, `wrap` and `reflect` do as they say. A negative position is
    out of bounds, not counted from the end.
    """

@overload
def pad_stack(
    tensors: Sequence[torch.Tensor],
    *,
    value: Number = 0,
    multiple: Integers | None = None,
    align: Alignment = "start",
    out: Tensor | torch.Tensor | None = None,
) -> torch.Tensor:
    """Pad tensors of one rank to the largest size on each axis, and stack them on a new first axis, in one launch.

    >>> import lucid_triton as lucid
    >>> lucid.pad_stack([[1, 2, 3], [4]]).tolist()
    [[1, 2, 3], [4, 0, 0]]
    >>> lucid.pad_stack([[1, 2, 3], [4]], value=-1, multiple=4, align="end").tolist()
    [[-1, 1, 2, 3], [-1, -1, -1, 4]]

    `multiple` rounds the sizes up: one integer for every axis, or one each. `align` puts the data at the `start`,
    `center` or `end`. The result is a `torch.Tensor` if the first of `tensors` is one, and otherwise a `Tensor`.
    """

@overload
def pad_stack(
    tensors: Sequence[Tensor | ArrayLike],
    *,
    value: Number = 0,
    multiple: Integers | None = None,
    align: Alignment = "start",
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Pad tensors of one rank to the largest size on each axis, and stack them on a new first axis, in one launch.

    >>> import lucid_triton as lucid
    >>> lucid.pad_stack([[1, 2, 3], [4]]).tolist()
    [[1, 2, 3], [4, 0, 0]]
    >>> lucid.pad_stack([[1, 2, 3], [4]], value=-1, multiple=4, align="end").tolist()
    [[-1, 1, 2, 3], [-1, -1, -1, 4]]

    `multiple` rounds the sizes up: one integer for every axis, or one each. `align` puts the data at the `start`,
    `center` or `end`. The result is a `torch.Tensor` if the first of `tensors` is one, and otherwise a `Tensor`.
    """

@overload
def triu(
    a: torch.Tensor, /, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Keep `column - row >= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place.

    >>> import lucid_triton as lucid
    >>> lucid.triu([[1, 2], [3, 4]]).tolist()
    [[1, 2], [0, 4]]
    """

@overload
def triu(
    a: Tensor | ArrayLike,
    /,
    diagonal: SupportsIndex = 0,
    *,
    value: Number = 0,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Keep `column - row >= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place.

    >>> import lucid_triton as lucid
    >>> lucid.triu([[1, 2], [3, 4]]).tolist()
    [[1, 2], [0, 4]]
    """

@overload
def tril(
    a: torch.Tensor, /, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Tensor | torch.Tensor | None = None
) -> torch.Tensor:
    """Keep `column - row <= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place.

    >>> import lucid_triton as lucid
    >>> lucid.tril([[1, 2], [3, 4]], value=9).tolist()
    [[1, 9], [3, 4]]
    """

@overload
def tril(
    a: Tensor | ArrayLike,
    /,
    diagonal: SupportsIndex = 0,
    *,
    value: Number = 0,
    out: Tensor | torch.Tensor | None = None,
) -> Tensor:
    """Keep `column - row <= diagonal` on the last two axes, and write `value` elsewhere. `out=a` works in place.

    >>> import lucid_triton as lucid
    >>> lucid.tril([[1, 2], [3, 4]], value=9).tolist()
    [[1, 9], [3, 4]]
    """

class Methods:
    def pad(
        self,
        /,
        pad_width: Widths,
        mode: Modes = "constant",
        value: Number = 0,
        *,
        axes: Integers | None = None,
        out: Tensor | torch.Tensor | None = None,
    ) -> Tensor: ...
    def pad_to(
        self,
        /,
        shape: Integers | None = None,
        *,
        multiple: Integers | None = None,
        axes: Integers | None = None,
        align: Alignment = "start",
        mode: Modes = "constant",
        value: Number = 0,
        out: Tensor | torch.Tensor | None = None,
    ) -> Tensor: ...
    def padding_nd(
        self, pre_padding: Integers, post_padding: Integers, *, out: Tensor | torch.Tensor | None = None
    ) -> Tensor: ...
    def flip(self, /, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None) -> Tensor: ...
    def roll(
        self, /, shift: Integers, axis: Integers | None = None, *, out: Tensor | torch.Tensor | None = None
    ) -> Tensor: ...
    def tile(
        self, /, reps: Integers, *, interleave: bool = True, out: Tensor | torch.Tensor | None = None
    ) -> Tensor: ...
    def repeat(
        self, /, repeats: Integers, axis: SupportsIndex | None = None, *, out: Tensor | torch.Tensor | None = None
    ) -> Tensor: ...
    def slice(
        self,
        start: Integers,
        shape: Integers,
        stride: Integers,
        *,
        mode: SliceMode = "strict_bounds",
        fill: Number = 0,
        axes: Integers | None = None,
        out: Tensor | torch.Tensor | None = None,
    ) -> Tensor: ...
    def triu(
        self, /, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Tensor | torch.Tensor | None = None
    ) -> Tensor: ...
    def tril(
        self, /, diagonal: SupportsIndex = 0, *, value: Number = 0, out: Tensor | torch.Tensor | None = None
    ) -> Tensor: ...
