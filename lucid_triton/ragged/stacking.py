"""`pad_stack` and its transpose, on real tensors and below autograd."""

from collections.abc import Sequence

import torch

from ..codegen.ragged.stack import Column, Pieces, stack
from ..ops.padding import share
from ..runtime import launch
from . import launching
from .launching import bits, view_of

Shapes = Sequence[Sequence[int]]


def stacked(tensors: Sequence[torch.Tensor], shapes: Shapes, fill: int, align: str, out: torch.Tensor) -> torch.Tensor:
    """Writes each tensor into its slot of `out`, and the bits `fill` around it. `shapes` are the tensors'."""
    if out.is_meta or not out.numel():
        return out
    device = launching.home(out.device)
    sources, addresses = launching.readable(tensors, device)

    def write(padded: torch.Tensor) -> None:
        if launch.runs_kernels(out.device):
            _launch(sources, addresses, shapes, padded, fill, align)
            return
        words = bits(padded)
        words.fill_(torch.frombuffer(bytearray(fill.to_bytes(words.itemsize, "little")), dtype=words.dtype)[0])
        _copy_each(_windows(padded.detach(), shapes, align), sources)

    return launching.write(out, device, write)


def unstacked(gradient: torch.Tensor, shapes: Shapes, align: str) -> list[torch.Tensor]:
    """A new tensor of each shape, from where `stacked` puts one."""
    if gradient.is_meta or not gradient.numel():
        return [gradient.new_empty(shape) for shape in shapes]
    (padded,), _ = launching.readable([gradient], launching.home(gradient.device))
    results = list(map(padded.new_empty, shapes))
    if launch.runs_kernels(gradient.device):
        _launch(results, [result.data_ptr() for result in results], shapes, padded, None, align)
    else:
        _copy_each(results, _windows(padded.detach(), shapes, align))
    return results if padded.device == gradient.device else [result.to(gradient.device) for result in results]


def _launch(
    tensors: Sequence[torch.Tensor],
    addresses: Column,
    shapes: Shapes,
    padded: torch.Tensor,
    fill: int | None,
    align: str,
) -> None:
    sizes, strides = list(zip(*shapes, strict=True)), list(zip(*map(torch.Tensor.stride, tensors), strict=True))
    pieces = Pieces(addresses, sizes, strides, _starts(sizes, padded, align))
    call, table = stack(pieces, view_of(padded), padded.itemsize, fill, launching.mirrors_tiles())
    launching.run(call, {"padded": padded, "table": launching.upload(table, padded.device)})


@torch.no_grad()
def _copy_each(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    torch._foreach_copy_(list(targets), list(sources))


def _starts(sizes: Sequence[Column], padded: torch.Tensor, align: str) -> list[Column]:
    """A column for each axis, or none if all the data starts at 0."""
    halves = share(2, align)[0]  # of the padding that go before the data
    rooms = zip(sizes, padded.shape[1:], strict=True) if halves else ()
    return [[(room - size) * halves >> 1 for size in column] for column, room in rooms]


def _windows(padded: torch.Tensor, shapes: Shapes, align: str) -> list[torch.Tensor]:
    """The view that each tensor takes up in its slot."""
    slot_stride, *strides = padded.stride()
    offsets = [padded.storage_offset() + slot * slot_stride for slot in range(len(shapes))]
    for starts, stride in zip(_starts(list(zip(*shapes, strict=True)), padded, align), strides, strict=False):
        offsets = [before + start * stride for before, start in zip(offsets, starts, strict=True)]
    return [padded.as_strided(shape, strides, start) for shape, start in zip(shapes, offsets, strict=True)]
