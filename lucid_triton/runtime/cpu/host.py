"""What pays on large tensors in the host's memory: huge pages, and working one cache-sized chunk at a time."""

import ctypes
import mmap
import sys
from collections.abc import Callable
from dataclasses import replace

import torch

from ...maps import Transfer
from .moves import SHORT, Move

_CHUNK_BYTES = 4 << 20  # for each of torch's threads
_FRESH_BYTES = 32 << 20  # from this size on, glibc's malloc maps new pages for every allocation
_madvise = ctypes.CDLL(None).madvise if sys.platform == "linux" else None


def adapt(transfer: Transfer, moves: list[Move], plan: Callable[[Transfer], list[Move]]) -> list[Move]:
    """Moves with the same effect as `moves`, which is `plan(transfer)`."""
    nbytes = transfer.size * transfer.itemsize
    before: list[Move] = []
    if _madvise is not None and nbytes >= _FRESH_BYTES and transfer.dense and not transfer.in_place:
        before.append(lambda src, dst: _use_huge_pages(dst.data_ptr() + transfer.dst_offset * dst.itemsize, nbytes))
    outer, inner = transfer.axes[0], transfer.axes[-1]
    rows = _CHUNK_BYTES * torch.get_num_threads() * outer.size // nbytes
    # The borders of each row come back to the cache lines that the copy of its middle wrote.
    revisits = len(moves) > 1 and not (inner.plain or inner.size <= SHORT or transfer.sums or "band" in inner.rules)
    if not revisits or not outer.plain or outer.src_stride < 0 or not 0 < 2 * rows <= outer.size:
        return before + moves

    def chunk(size: int) -> list[Move]:
        return plan(replace(transfer, axes=(replace(outer, size=size), *transfer.axes[1:])))

    whole, last = chunk(rows), chunk(outer.size % rows or rows)

    def by_chunks(src: torch.Tensor, dst: torch.Tensor) -> None:
        for row in range(0, outer.size, rows):
            origin, target = _moved(src, row * outer.src_stride), _moved(dst, row * outer.dst_stride)
            for move in whole if row + rows < outer.size else last:
                move(origin, target)

    return [*before, by_chunks]


def _moved(tensor: torch.Tensor, offset: int) -> torch.Tensor:
    return tensor.as_strided((0,), (1,), tensor.storage_offset() + offset)


def _use_huge_pages(address: int, nbytes: int) -> None:
    """Faulting a new output in 4 KB at a time costs more than the copy. NumPy gives its arrays the same hint."""
    assert _madvise is not None
    skipped = -address % mmap.PAGESIZE
    _madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(nbytes - skipped), mmap.MADV_HUGEPAGE)
