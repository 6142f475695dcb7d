"""`pad_stack` and its transpose, on real tensors and below autograd."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from ..ops.padding import share
from ..runtime import launch
from . import launching
from .kernels.stack import Pieces, stack
from .launching import bits, view_of

Shapes = Sequence[Sequence[int]]


def stacked(tensors: Sequence[torch.Tensor], fill: int, align: str, out: torch.Tensor) -> torch.Tensor:
    """Writes each tensor into its slot of `out`, and the bits `fill` around it."""
    if out.is_meta or not out.numel():
        return out
    device = launching.home(out.device)
    sources = launching.readable(tensors, device)

    def write(padded: torch.Tensor) -> None:
        if launch.runs_kernels(out.device):
            _launch(sources, padded, fill, align)
            return
        padded = bits(padded)
        pattern = torch.frombuffer(bytearray(fill.to_bytes(padded.itemsize, "little")), dtype=padded.dtype)
        padded.fill_(pattern[0])
        torch._foreach_copy_(_windows(padded, [t.shape for t in sources], align), [bits(t) for t in sources])

    return launching.write(out, device, write)


def unstacked(gradient: torch.Tensor, shapes: Shapes, align: str) -> list[torch.Tensor]:
    """A new tensor of each shape, from where `stacked` puts one."""
    if gradient.is_meta or not gradient.numel():
        return [gradient.new_empty(shape) for shape in shapes]
    (padded,) = launching.readable([gradient], launching.home(gradient.device))
    results = list(map(padded.new_empty, shapes))
    if launch.runs_kernels(gradient.device):
        _launch(results, padded, None, align)
    else:
        torch._foreach_copy_([bits(t) for t in results], _windows(bits(padded), shapes, align))
    return results if padded.device == gradient.device else [result.to(gradient.device) for result in results]


def _launch(tensors: Sequence[torch.Tensor], padded: torch.Tensor, fill: int | None, align: str) -> None:
    count, rank = len(tensors), padded.ndim - 1
    addresses = np.fromiter(map(torch.Tensor.data_ptr, tensors), np.int64, count)
    sizes = _matrix([tensor.shape for tensor in tensors], count, rank)
    strides = _matrix(map(torch.Tensor.stride, tensors), count, rank)
    (slots,) = sizes.all(0).nonzero()
    if len(slots) < count:
        addresses, sizes, strides = addresses[slots], sizes[:, slots], strides[:, slots]
    pieces = Pieces(slots, addresses, sizes, strides, _starts(sizes, padded, align))
    call, table = stack(pieces, view_of(padded), padded.itemsize, fill)
    launching.run(call, {"padded": padded, "table": launching.upload(table, padded.device)})


def _matrix(tuples: Iterable[Sequence[int]], count: int, rank: int) -> np.ndarray:
    """A row per axis and a column per tensor."""
    return np.fromiter(itertools.chain.from_iterable(tuples), np.int64, count * rank).reshape(count, rank).T


def _starts(sizes: np.ndarray, padded: torch.Tensor, align: str) -> np.ndarray:
    extra = np.array(padded.shape[1:], np.int64)[:, None] - sizes
    return extra * share(2, align)[0] // 2  # the part of it that goes first is none, half or all


def _windows(padded: torch.Tensor, shapes: Shapes, align: str) -> list[torch.Tensor]:
    """The view that each tensor takes up in its slot."""
    slot_stride, *strides = padded.stride()
    starts = _starts(_matrix(shapes, len(shapes), len(strides)), padded, align)
    offsets = padded.storage_offset() + np.arange(len(shapes)) * slot_stride + np.array(strides, np.int64) @ starts
    return [padded.as_strided(shape, strides, start) for shape, start in zip(shapes, offsets.tolist(), strict=True)]
