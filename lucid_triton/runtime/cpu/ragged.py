"""The ragged ops through torch's own copies."""

import math
from collections.abc import Sequence

import torch

from ...compat.eager import copy_each
from .moves import CARRIERS
from .sums import indexed_sums


def repeat(src: torch.Tensor, dst: torch.Tensor, axis: int | None, elements: torch.Tensor) -> None:
    """Output `i` copies `elements[i]`. torch's `index_select` is quick on whole rows, and its `gather` on elements."""
    src, dst, axis = _bits(src.flatten() if axis is None else src), _bits(dst), axis or 0
    if math.prod(src.shape[axis + 1 :]) > 1:
        torch.index_select(src, axis, elements, out=dst)
    else:
        torch.gather(src, axis, elements.view(-1, *[1] * (src.ndim - axis - 1)).expand(dst.shape), out=dst)


def sum_copies(src: torch.Tensor, dst: torch.Tensor, axis: int | None, elements: torch.Tensor, longest: int) -> None:
    """The transpose. No element has more than `longest` copies."""
    dst, axis = dst.view(-1) if axis is None else dst, axis or 0
    if src.is_complex():
        src, dst = torch.view_as_real(src), torch.view_as_real(dst)
    dst.copy_(indexed_sums(src, axis, elements, dst.shape[axis], longest))


@torch.no_grad()
def stack(pieces: Sequence[torch.Tensor], padded: torch.Tensor, offsets: Sequence[int], fill: int) -> None:
    """Each piece goes `offsets` elements into `padded`, and the bits `fill` everywhere else."""
    words = _bits(padded)
    words.fill_(torch.frombuffer(bytearray(fill.to_bytes(words.itemsize, "little")), dtype=words.dtype)[0])
    copy_each(_windows(padded, pieces, offsets), list(pieces))


@torch.no_grad()
def unstack(padded: torch.Tensor, pieces: Sequence[torch.Tensor], offsets: Sequence[int]) -> None:
    copy_each(list(pieces), _windows(padded, pieces, offsets))


def _windows(padded: torch.Tensor, pieces: Sequence[torch.Tensor], offsets: Sequence[int]) -> list[torch.Tensor]:
    strides, first = padded.stride()[1:], padded.storage_offset()
    return [padded.as_strided(piece.shape, strides, first + at) for piece, at in zip(pieces, offsets, strict=True)]


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as a dtype that torch can copy exactly and index."""
    return tensor.detach().view(CARRIERS[tensor.element_size()])
