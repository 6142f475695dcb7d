"""Plans a lone band: rectangles to copy and to fill, with masked blocks along the diagonal between them."""

import functools

import torch

from ...maps import Transfer
from .moves import Move, View, copy, fill, region, scalar

_BLOCK = 256


def plan(transfer: Transfer) -> list[Move] | None:
    """None unless the band is all that the transfer does."""
    banded = [i for i, axis in enumerate(transfer.axes) if not axis.plain]
    if len(list(transfer.steps())) != 2 or any(axis.src_stride < 0 for axis in transfer.axes):
        return None
    down, across = (transfer.axes[i].steps[0] for i in banded)
    upper, value = across.stride > 0, scalar(transfer.fills[across.layer], transfer.itemsize)
    diagonal = -(down.start + across.start) * across.stride  # column - row of the kept cells nearest the fill
    first, last = (min(max(row, 0), down.size) for row in (-diagonal, across.size - diagonal))  # rows it crosses
    moves: list[Move] = []

    def views(rows: tuple[int, int], columns: tuple[int, int]) -> tuple[View, View]:
        bounds = dict(zip(banded, (rows, columns), strict=True))
        return region(transfer, bounds), region(transfer, bounds, of_source=True)

    def rectangle(rows: tuple[int, int], columns: tuple[int, int], kept: bool) -> None:
        if rows[0] < rows[1] and columns[0] < columns[1] and not (kept and transfer.in_place):
            target, source = views(rows, columns)
            moves.extend(copy(target, source) if kept else fill(target, value))

    rectangle((0, first), (0, across.size), kept=upper)
    for row in range(first, last, _BLOCK):
        rows = row, min(row + _BLOCK, last)
        columns = rows[0] + diagonal, rows[1] + diagonal
        rectangle(rows, (0, columns[0]), kept=not upper)
        moves.append(_masked(*views(rows, columns), banded, upper, value, transfer.in_place))
        rectangle(rows, (columns[1], across.size), kept=upper)
    rectangle((last, down.size), (0, across.size), kept=not upper)
    return moves


def _masked(target: View, source: View, banded: list[int], upper: bool, value: int | complex, in_place: bool) -> Move:
    """A square block whose own diagonal is the band's edge."""
    strides = dict(zip(banded, (_BLOCK, 1), strict=True))
    mask = View.of((size, strides.get(i, 0)) for i, size in enumerate(target.shape))

    def cleared(src: torch.Tensor, dst: torch.Tensor) -> None:
        block, bits = target.read(dst), mask.read(_kept_bits(upper, dst.dtype, dst.device))
        torch.bitwise_and(block if in_place else source.read(src), bits, out=block)

    def filled(src: torch.Tensor, dst: torch.Tensor) -> None:
        block = target.read(dst) if in_place else target.read(dst).copy_(source.read(src))
        block.masked_fill_(mask.read(_outside(upper, dst.device)), value)

    return cleared if isinstance(value, int) and value == 0 else filled


@functools.cache
def _outside(upper: bool, device: torch.device) -> torch.Tensor:
    index = torch.arange(_BLOCK, device=device)
    return index < index[:, None] if upper else index > index[:, None]


@functools.cache
def _kept_bits(upper: bool, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return _outside(upper, device).to(dtype) - 1
