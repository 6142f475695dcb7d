"""Sliding windows."""

from typing import SupportsIndex

from ..maps import IndexMap, Unfold
from .arguments import axis_index, integer
from .table import op


@op()
def unfold(a: IndexMap, axis: SupportsIndex, size: SupportsIndex, step: SupportsIndex = 1) -> IndexMap:
    """Take a window of `size` elements at every `step` along `axis`, as `torch.Tensor.unfold` does, into a new tensor.

    >>> import lucid_triton as lucid
    >>> lucid.unfold([1, 2, 3, 4, 5, 6], 0, 3, 2).tolist()
    [[1, 2, 3], [3, 4, 5]]

    `axis` then counts the windows, and a new last axis runs through each.
    """
    index, window, hop = axis_index("axis", axis, max(a.rank, 1)), integer("size", size), integer("step", step)
    if a.rank == 0:  # torch takes it for a vector of one element, and leaves out the axis that counts windows
        return unfold(a.reshape((1,)), 0, window, hop).resample(0, 1).reshape((window,))
    if not 0 <= window <= a.shape[index]:
        raise ValueError(f"size must be from 0 to {a.shape[index]}, the length of axis {index}, not {window}")
    if hop < 1:
        raise ValueError(f"step must be at least 1, not {hop}")
    return a.then(Unfold(index, window, hop))
