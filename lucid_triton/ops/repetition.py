"""Ops that copy each element, or the whole tensor, several times."""

from typing import Any, SupportsIndex

import numpy as np
import torch

from ..compat.eager import is_eager
from ..maps import CONTIGUOUS, IndexMap, Lift, Map, Repeat, Resample
from ..maps.ragged import PerElement, RepeatEach
from .arguments import axis_index, integer, integers, is_sequence
from .table import op
from .types import Integers


@op()
def tile(a: IndexMap, reps: Integers, *, interleave: bool = True) -> IndexMap:
    """Repeat each element, as lucid's manual does; or with `interleave=False` the whole tensor, as `numpy.tile` does.

    >>> import lucid_triton as lucid
    >>> lucid.tile([1, 2, 3], 2).tolist()
    [1, 1, 2, 2, 3, 3]
    >>> lucid.tile([1, 2, 3], 2, interleave=False).tolist()
    [1, 2, 3, 1, 2, 3]

    By default an integer applies to every axis, and a sequence must match the rank.
    """
    counts = integers("reps", reps, least=0)
    if not isinstance(interleave, bool):
        raise TypeError(f"interleave must be True or False, not {interleave!r}")
    if interleave:
        if is_sequence(reps) and len(counts) != a.rank:
            raise ValueError(
                f"reps must be an integer or have {a.rank} entries, one per axis, not {reps!r}; "
                "for numpy.tile's meaning, which takes any length, pass interleave=False"
            )
        for axis, count in enumerate(counts if is_sequence(reps) else counts * a.rank):
            a = a.then(Repeat(axis, count))
        return a
    a = a.then(Lift(len(counts) - a.rank)) if len(counts) > a.rank else a.laid_out(CONTIGUOUS)
    for axis, count in enumerate(counts, a.rank - len(counts)):
        a = a.then(Resample(axis, a.shape[axis] * count, 0, 1, "wrap", 0))
    return a


def is_per_element(repeats: Any) -> bool:
    """Whether these counts need a table. One count is an index map, unless reading it would wait for a device."""
    if type(repeats) is int:
        return False
    if isinstance(repeats, (list, tuple, range)):
        return len(repeats) != 1
    repeats = _unwrapped(repeats)
    if isinstance(repeats, torch.Tensor):
        return repeats.numel() != 1 or not repeats.is_cpu or not is_eager(repeats)
    return isinstance(repeats, np.ndarray) and repeats.size != 1


def per_element(repeats: Any, total: int | None = None) -> PerElement:
    return PerElement(_unwrapped(repeats), total)


def _counts(repeats: Any) -> Any:
    return per_element(repeats) if is_per_element(repeats) else repeats


def _unwrapped(value: Any) -> Any:
    return value if isinstance(value, torch.Tensor) or not hasattr(value, "torch") else value.torch()


@op(repeats=_counts)
def repeat(a: IndexMap, repeats: Integers, axis: SupportsIndex | None = None) -> Any:
    """Repeat the elements along `axis`, or of the flattened tensor, as `numpy.repeat` does.

    >>> import lucid_triton as lucid
    >>> lucid.repeat([[1, 2], [3, 4]], 2, axis=1).tolist()
    [[1, 1, 2, 2], [3, 3, 4, 4]]
    >>> lucid.repeat([4, 5, 6], [2, 0, 1]).tolist()
    [4, 4, 6]
    """
    if isinstance(repeats, PerElement):
        if repeats.total is not None and integer("output_size", repeats.total) < 0:
            raise ValueError(f"output_size must be at least 0, not {repeats.total}")
        index = None if axis is None else axis_index("axis", axis, max(a.rank, 1))
        return Map.of([a], RepeatEach(index if a.rank else None, repeats))
    counts = integers("repeats", repeats, least=0)
    if len(counts) != 1:
        raise ValueError(f"only one count for all elements is an index map that can be fused, not repeats={repeats!r}")
    if a.rank == 0:
        a = a.then(Lift(1))
    if axis is None:
        a = a.flatten() if a.unflattened else a
        return a.then(Repeat(a.rank - 1, counts[0])).flatten()
    return a.then(Repeat(axis_index("axis", axis, a.rank), counts[0]))
