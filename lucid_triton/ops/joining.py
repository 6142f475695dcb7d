"""Ops that join tensors. Each takes the identity maps of its inputs."""

import functools
from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch

from ..base.dtypes import name_of, to_dtype
from ..maps import IndexMap, Join, Map, Read
from .arguments import axis_index, dtype_name, index
from .table import op
from .types import DType

MOST_TENSORS = 1 << 20  # each costs the host some microseconds and a row of a table
RANK_ZERO = "a tensor of rank 0 cannot be concatenated; stack takes those"


@op(listed=True, dtype=dtype_name)
def concatenate(tensors: Sequence[IndexMap], /, axis: SupportsIndex | None = 0, *, dtype: DType | None = None) -> Map:
    """Join tensors along `axis`, or flattened if that is None, as `numpy.concatenate` does.

    >>> import lucid_triton as lucid
    >>> lucid.concatenate([[[1, 2]], [[3]]], axis=1).tolist()
    [[1, 2, 3]]

    Each tensor may have its own strides. It is cast to `dtype`, or else to the one to which torch promotes them all.
    The result is contiguous. It is a `torch.Tensor` if the first of `tensors` is one, and otherwise a `Tensor`.
    """
    if axis is None:
        return joined(tensors, [m.flatten() for m in tensors], 0, dtype=dtype)
    return joined(tensors, tensors, joined_axis("axis", axis, tensors[0]), dtype=dtype)


@op(listed=True, dtype=dtype_name)
def stack(tensors: Sequence[IndexMap], /, axis: SupportsIndex = 0, *, dtype: DType | None = None) -> Map:
    """Join tensors of one shape along a new `axis`, as `numpy.stack` does. Otherwise it is like `concatenate`.

    >>> import lucid_triton as lucid
    >>> lucid.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    return joined(tensors, tensors, axis_index("axis", index(axis), tensors[0].rank + 1), stacked=True, dtype=dtype)


def too_many(count: int) -> ValueError:
    """Callers look at the count before they look at any tensor."""
    return ValueError(f"at most {MOST_TENSORS:,} tensors can be joined at once, not {count:,}")


def joined_axis(name: str, axis: Any, first: IndexMap) -> int:
    if first.rank == 0:
        raise ValueError(RANK_ZERO)
    return axis_index(name, axis, first.rank)


def joined(
    inputs: Sequence[IndexMap], maps: Sequence[IndexMap], axis: int, stacked: bool = False, dtype: Any = None
) -> Map:
    if len(maps) > MOST_TENSORS:
        raise too_many(len(maps))
    first, end = maps[0].shape, axis if stacked else axis + 1
    rank, before, after = len(first), first[:axis], first[end:]
    for number, m in enumerate(maps):
        shape = m.shape
        if len(shape) != rank or shape[:axis] != before or shape[end:] != after:
            raise ValueError(
                f"tensors[{number}] has shape {tuple(shape)}, and tensors[0] has shape {tuple(first)}; "
                + ("they must be the same" if stacked else f"they may differ only on axis {axis}")
            )
    dtypes = list(dict.fromkeys([str(m.dtype) for m in maps]))
    if len(dtypes) > 1 or dtype is not None:
        target = _promoted(dtypes) if dtype is None else _of_same_kind(dtypes, to_dtype(dtype))
        maps = [m.cast(str(m.dtype), target) for m in maps]
    return Map.of(inputs, Join(tuple([Read(number, m) for number, m in enumerate(maps)]), axis, stacked))


def _of_same_kind(dtypes: list[str], target: torch.dtype) -> str:
    """As in NumPy, a cast may narrow, but may not go from complex to float to integer to bool."""
    for name in dtypes:
        if not torch.can_cast(getattr(torch, name), target):
            raise TypeError(
                f"dtype is {name_of(target)}, a lower kind than {name}; convert the tensors with copy first"
            )
    return name_of(target)


def _promoted(dtypes: list[str]) -> str:
    try:
        return name_of(functools.reduce(torch.promote_types, [getattr(torch, name) for name in dtypes]))
    except RuntimeError:
        raise TypeError(f"torch has no dtype to which it promotes {' and '.join(dtypes)}; convert them first") from None
