"""Tensors side by side."""

from typing import NamedTuple

from .index_map import IndexMap


class Read(NamedTuple):
    """`index_map` applied to a tensor. The inputs are numbered first, and then the results of the joins."""

    source: int
    index_map: IndexMap


class Join(NamedTuple):
    """Tensors of one dtype, side by side along `axis`, which is a new one if they are `stacked`."""

    reads: tuple[Read, ...]
    axis: int
    stacked: bool = False

    def result(self) -> IndexMap:
        """The identity map of the joined tensor."""
        first, axis = self.reads[0].index_map, self.axis
        length = len(self.reads) if self.stacked else sum([read.index_map.shape[axis] for read in self.reads])
        after = first.shape[axis if self.stacked else axis + 1 :]
        return IndexMap.identity((*first.shape[:axis], length, *after), first.dtype)
