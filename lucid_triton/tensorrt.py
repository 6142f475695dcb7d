"""TensorRT's padding and slice layers, as functions with gradients."""

from typing import Any

import torch

from . import ops
from .api.dispatch import call
from .api.functions import Integers
from .api.tensor import Tensor, ops_as_methods
from .api.tracer import Tracer
from .maps import Number

__all__ = ["padding_nd", "slice"]

_PADDING_DTYPES = (torch.int8, torch.int32, torch.float16, torch.float32)


def padding_nd(input: Any, pre_padding: Integers, post_padding: Integers, *, out: Any = None) -> Any:
    """`IPaddingLayer`: zero-pad the last two axes; negative amounts trim.

    >>> padding_nd(Tensor([[[[1.0, 2.0]]]]), (0, 1), (1, -1)).tolist()
    [[[[0.0, 1.0], [0.0, 0.0]]]]

    TensorRT's limits hold: rank 4 or more; int8, int32, float16 or float32; at most 2^31 - 1 elements.
    A list of integers counts as int32 if they fit.
    """
    if not isinstance(input, (torch.Tensor, Tensor, Tracer)):
        tensor = Tensor(input)
        bare_integers = tensor.dtype == torch.int64 and not hasattr(input, "dtype")
        narrowed = tensor.to(torch.int32) if bare_integers else tensor
        input = narrowed if not bare_integers or torch.equal(narrowed.data.long(), tensor.data) else tensor
    if input.dtype not in _PADDING_DTYPES:
        raise TypeError(
            f"padding_nd: input must be int8, int32, float16 or float32, not {input.dtype}; "
            f"lucid_triton.pad takes any dtype (input shape {tuple(input.shape)})"
        )
    return call(ops.padding_nd, input, (pre_padding, post_padding), out)


def slice(
    input: Any,
    start: Integers,
    shape: Integers,
    stride: Integers,
    *,
    mode: str = "strict_bounds",
    fill: Number = 0,
    axes: Integers | None = None,
    out: Any = None,
) -> Any:
    """`ISliceLayer`: on each axis, output index `y < shape` reads `start + y * stride`.

    >>> slice([[0, 2, 4], [1, 3, 5]], (1, 0), (1, 2), (1, 2)).tolist()
    [[1, 5]]

    Out of bounds, `strict_bounds` raises; `fill`, `clamp`, `wrap` and `reflect` do as they say. A negative position is
    out of bounds, not counted from the end.
    """
    return call(ops.slice, input, (start, shape, stride, mode, fill, axes), out)


ops_as_methods(padding_nd, slice)
