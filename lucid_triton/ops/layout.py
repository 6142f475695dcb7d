"""Ops that change how a tensor is laid out, or its dtype."""

import math
from typing import Any, SupportsIndex

import torch

from ..base.dtypes import name_of, to_dtype
from ..compat import einops_patterns
from ..maps import CONTIGUOUS, KEEP_ORDER, IndexMap, Permute, Repeat, channels_last
from .arguments import dtype_name, inferred, integer, one_of
from .table import op
from .types import DType, Integers, MemoryFormat

FORMATS = {
    torch.contiguous_format: "contiguous_format",
    torch.channels_last: "channels_last",
    torch.channels_last_3d: "channels_last_3d",
    torch.preserve_format: "preserve_format",
}
_FORMAT_RANKS = {"channels_last": 4, "channels_last_3d": 5}


def _dtype_name(dtype: Any, out: Any = None) -> Any:
    return dtype_name(getattr(out, "dtype", None) if dtype is None else dtype)


def _format_name(memory_format: Any) -> Any:
    return FORMATS[memory_format] if isinstance(memory_format, torch.memory_format) else memory_format


@op(dtype=_dtype_name, memory_format=_format_name)
def copy(a: IndexMap, *, dtype: DType | None = None, memory_format: MemoryFormat = torch.contiguous_format) -> IndexMap:
    """Copy any view into a new dense tensor, converted to `dtype` if that is given.

    >>> import torch, lucid_triton as lucid
    >>> y = lucid.copy(torch.tensor([[1, 2], [3, 4]]).T, dtype=torch.float16)
    >>> y.tolist(), y.stride()
    ([[1.0, 3.0], [2.0, 4.0]], (2, 1))

    `memory_format` is one of torch's. With `out=`, that tensor's strides and dtype decide.
    """
    name = one_of("memory_format", _format_name(memory_format), tuple(FORMATS.values()))
    if _FORMAT_RANKS.get(name, a.rank) != a.rank:
        raise ValueError(f"memory_format {name} needs {_FORMAT_RANKS[name]} axes, not {a.rank}")
    a = a if dtype is None else a.cast(str(a.dtype), name_of(to_dtype(dtype)))
    if name == "preserve_format" and a.rank == len(a.input_shape):
        return a.laid_out(KEEP_ORDER)
    return a.laid_out(channels_last(a.rank) if name in _FORMAT_RANKS else CONTIGUOUS)


@op()
def rearrange(a: IndexMap, /, pattern: str, **sizes: SupportsIndex) -> IndexMap:
    """Split, reorder, merge and repeat axes by a pattern of einops' `rearrange` or `repeat`, into a new tensor.

    >>> import lucid_triton as lucid
    >>> lucid.rearrange([1, 2, 3, 4, 5, 6], "(row column) -> column row", column=3).tolist()
    [[1, 4], [2, 5], [3, 6]]
    >>> lucid.rearrange([1, 2], "n -> (n 2)").tolist()
    [1, 1, 2, 2]

    `sizes` gives the lengths that the input's shape does not settle. The result is contiguous.
    """
    if not isinstance(pattern, str):
        raise TypeError(f"pattern must be a string, not {pattern!r}")
    parsed = einops_patterns.parse(pattern, tuple(sizes), a.rank)
    if isinstance(parsed, str):
        raise ValueError(f"pattern {pattern!r} does not fit: {parsed}")
    left, right, numbers, named = parsed
    lengths = dict(numbers)
    for axis, (name, size) in zip(named, sizes.items(), strict=True):
        lengths[axis] = integer(name, size)
        if lengths[axis] < 0:
            raise ValueError(f"{name} must be at least 0, not {size}")
    for number, group in enumerate(left):
        length, known = a.shape[number], math.prod([lengths[axis] for axis in group if axis in lengths])
        free = [axis for axis in group if axis not in lengths]
        if (known == 0 or length % known != 0) if free else known != length:
            raise ValueError(
                f"pattern {pattern!r} with sizes {sizes} does not fit: axis {number} has length {length}, "
                + (f"which {known} does not divide" if free else f"not {known}")
            )
        for axis in free:
            lengths[axis] = length // known

    given, wanted = [axis for group in left for axis in group], [axis for group in right for axis in group]
    a = a.reshape(tuple([lengths[axis] for axis in given]))
    order = tuple([given.index(axis) for axis in wanted if axis in given])
    a = a if order == tuple(range(a.rank)) else a.then(Permute(order))
    a = a.reshape(tuple([lengths[axis] if axis in given else 1 for axis in wanted]))
    for place, axis in enumerate(wanted):
        a = a if axis in given else a.then(Repeat(place, lengths[axis]))
    return a.reshape(tuple([math.prod([lengths[axis] for axis in group]) for group in right])).laid_out(CONTIGUOUS)


@op(view=True)
def reshape(a: IndexMap, shape: Integers) -> IndexMap:
    """Give the elements another shape, in which one size may be -1. Outside a fused function this is torch's `reshape`.

    >>> import lucid_triton as lucid
    >>> lucid.reshape([1, 2, 3, 4], (-1, 2)).tolist()
    [[1, 2], [3, 4]]
    """
    return a.reshape(inferred("shape", shape, math.prod(a.shape)))
