"""What a plan is made of: copies, fills and sums of strided views. Tensors arrive here as raw bits."""

import itertools
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from ...maps import Transfer
from .sums import accumulator, pairwise

Move = Callable[[torch.Tensor, torch.Tensor], object]  # takes src and dst

CARRIERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_TILE = 1 << 18  # elements in a temporary, so that it stays in the cache
SHORT = 4  # torch spends more on starting an inner loop this short than on running it
_WORTH_UNROLLING = 1 << 11  # elements
_LEAST_OUTPUTS = 1 << 10  # in a tile of a deep sum, so that its rows stay long


class View(NamedTuple):
    """Some of a tensor's storage, in elements from the tensor's first."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    flips: tuple[int, ...]  # torch has no negative strides, so these axes are to be reversed after reading

    @staticmethod
    def of(loops: Iterable[tuple[int, int]], offset: int = 0) -> "View":
        """From a (size, stride) for each axis."""
        loops = list(loops)
        flips = tuple(i for i, (size, stride) in enumerate(loops) if stride < 0 and size > 1)
        offset += sum((loops[i][0] - 1) * loops[i][1] for i in flips)
        return View(tuple(size for size, _ in loops), tuple(abs(stride) for _, stride in loops), offset, flips)

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.as_strided(self.shape, self.strides, tensor.storage_offset() + self.offset)


def region(transfer: Transfer, bounds: dict[int, tuple[int, int]] | None = None, of_source: bool = False) -> View:
    """The destination, cut to [begin, end) on some axes; or the source at the same coordinates."""
    offset, loops = transfer.src_offset if of_source else transfer.dst_offset, []
    for i, axis in enumerate(transfer.axes):
        begin, end = (bounds or {}).get(i, (0, axis.size))
        stride = axis.src_stride if of_source else axis.dst_stride
        offset += begin * stride
        loops.append((end - begin, stride))
    return View.of(loops, offset)


def scalar(bits: int, itemsize: int) -> int | complex:
    """The value that has these bits in the carrier dtype."""
    raw = bits.to_bytes(itemsize, "little")
    return complex(*struct.unpack("<dd", raw)) if itemsize == 16 else int.from_bytes(raw, "little", signed=True)


def fill(target: View, value: int | complex) -> list[Move]:
    def one(part: View) -> Move:
        return lambda src, dst: part.read(dst).fill_(value)

    return [one(part) for (part,) in _unrolled(target)]


def copy(target: View, source: View) -> list[Move]:
    def one(to: View, origin: View) -> Move:
        return lambda src, dst: to.read(dst).copy_(origin.read(src))

    def flipped(src: torch.Tensor, dst: torch.Tensor) -> None:
        to, origin = target.read(dst), source.read(src)
        for tile in _tiles(target.shape, _TILE):
            to[tile].copy_(_oriented(origin, tile, source.flips))

    return [flipped] if source.flips else [one(*parts) for parts in _unrolled(target, source)]


def total(target: View, terms: Sequence[View], dtype: torch.dtype) -> Move:
    """Write the sum of `terms`, rounded once. A term's axes beyond the target's are summed too."""
    rank = len(target.shape)
    if dtype.itemsize > 1 and not any(term.flips for term in terms):
        # One add, or one sum along one axis into several outputs, works in float32 inside torch and rounds once.
        if len(terms) == 2 and all(len(term.shape) == rank for term in terms):
            a, b = terms
            return lambda src, dst: torch.add(
                a.read(src).view(dtype), b.read(src).view(dtype), out=target.read(dst).view(dtype)
            )
        if len(terms) == 1 and len(terms[0].shape) == rank + 1 and math.prod(target.shape) > 1:
            (term,) = terms
            if term.shape[-1] > SHORT or term.strides[-1] > SHORT:
                return lambda src, dst: torch.sum(term.read(src).view(dtype), -1, out=target.read(dst).view(dtype))
    deepest = max(math.prod(term.shape[rank:]) for term in terms)
    outputs = max(_TILE // deepest, _LEAST_OUTPUTS)

    def partial_sums(src: torch.Tensor, tile: tuple[slice, ...], results: int) -> Iterator[torch.Tensor]:
        for term in terms:
            origin = term.read(src)
            for depth in _tiles(term.shape[rank:], _TILE // results):
                yield _reduced(_oriented(origin, (*tile, *depth), term.flips).view(dtype).to(accumulator(dtype)), rank)

    def tiled(src: torch.Tensor, dst: torch.Tensor) -> None:
        to = target.read(dst).view(dtype)
        for tile in _tiles(target.shape, outputs):
            part = to[tile]
            part.copy_(pairwise(partial_sums(src, tile, part.numel())))

    return tiled


def _reduced(values: torch.Tensor, rank: int) -> torch.Tensor:
    """Sum all axes after the first `rank`, the outermost in memory first."""
    while values.dim() > rank:
        axis = max(range(rank, values.dim()), key=values.stride)
        if values.shape[axis] > SHORT:
            values = values.sum(axis)
        else:
            values, *others = values.unbind(axis)
            for other in others:
                values = values + other
    return values


def _unrolled(target: View, *others: View) -> list[tuple[View, ...]]:
    """The views, or one set for each position on a short innermost axis, so that torch loops over a longer one."""
    views = (target, *others)
    loops = [i for i, size in enumerate(target.shape) if size > 1]
    if len(loops) < 2 or target.shape[loops[-1]] > SHORT or math.prod(target.shape) < _WORTH_UNROLLING:
        return [views]
    outer, inner = loops[-2:]
    if all(view.strides[outer] == view.shape[inner] * view.strides[inner] for view in views):  # torch joins the two
        return [views]
    shape = (*target.shape[:inner], 1, *target.shape[inner + 1 :])
    return [
        tuple(view._replace(shape=shape, offset=view.offset + i * view.strides[inner]) for view in views)
        for i in range(target.shape[inner])
    ]


def _tiles(shape: tuple[int, ...], limit: int) -> Iterator[tuple[slice, ...]]:
    """Cut `shape` into tiles of at most `limit` elements, keeping the inner axes whole."""
    cuts = []
    for size in reversed(shape):
        step = min(size, max(limit, 1))
        cuts.append([slice(begin, min(begin + step, size)) for begin in range(0, size, step)])
        limit //= size
    return itertools.product(*reversed(cuts))


def _oriented(tensor: torch.Tensor, tile: tuple[slice, ...], flips: tuple[int, ...]) -> torch.Tensor:
    """One tile of `tensor.flip(flips)`."""
    if not flips:
        return tensor[tile]
    sizes = tensor.shape
    mirrored = (slice(sizes[i] - s.stop, sizes[i] - s.start) if i in flips else s for i, s in enumerate(tile))
    return torch.flip(tensor[tuple(mirrored)], flips)
