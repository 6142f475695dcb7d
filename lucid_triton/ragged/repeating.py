"""A repeat with a count per element, and its transpose, on real tensors and below autograd."""

import math
from collections.abc import Sequence

import torch

from ..base.dtypes import name_of
from ..codegen.ragged.collapse import collapse
from ..codegen.ragged.expand import expand
from ..runtime import launch
from . import launching
from .counts import Counts
from .launching import bits, view_of

_SLAB = 1 << 18  # elements


def resized(shape: Sequence[int], axis: int | None, size: int) -> tuple[int, ...]:
    return (size,) if axis is None else (*shape[:axis], size, *shape[axis + 1 :])


def check_size(shape: Sequence[int], itemsize: int) -> None:
    if math.prod(max(size, 1) for size in shape) * itemsize >= 2**63:
        raise ValueError(f"the result, of shape {tuple(shape)}, is too large to address")


def repeated(tensor: torch.Tensor, counts: Counts, axis: int | None, out: torch.Tensor | None = None) -> torch.Tensor:
    """With no `axis`, the counts are for the elements of the flattened tensor."""
    if out is None:
        shape = resized(tensor.shape, axis, counts.total)
        check_size(shape, tensor.element_size())
        out = tensor.new_empty(shape)
    if out.is_meta or not out.numel():
        if counts.unchecked:
            counts.table(0)
        return out
    (src,), _ = launching.readable([tensor], counts.device)

    def fill(dst: torch.Tensor) -> None:
        if launch.runs_kernels(tensor.device):
            table, entries = counts.table(dst.nbytes // counts.total)
            call = expand(view_of(src), view_of(dst), axis, src.itemsize, table, launching.mirrors_tiles())
            launching.run(call, {"src": src, "dst": dst, "table": entries})
        else:
            _select(bits(src.flatten() if axis is None else src), axis or 0, counts.elements, bits(dst))

    return launching.write(out, counts.device, fill)


def _select(src: torch.Tensor, axis: int, elements: torch.Tensor, dst: torch.Tensor) -> None:
    """torch's `index_select` is quick on whole rows, and its `gather` on single elements."""
    if math.prod(src.shape[axis + 1 :]) > 1:
        torch.index_select(src, axis, elements, out=dst)
    else:
        torch.gather(src, axis, elements.view(-1, *[1] * (src.ndim - axis - 1)).expand(dst.shape), out=dst)


def summed(gradient: torch.Tensor, counts: Counts, axis: int) -> torch.Tensor:
    """The sum of each element's copies, taken in float32 or wider and rounded once."""
    result = gradient.new_empty(resized(gradient.shape, axis, counts.length))
    if result.is_meta or not result.numel():
        return result
    (src,), _ = launching.readable([gradient], counts.device)
    src = _as_real(src)

    def fill(dst: torch.Tensor) -> None:
        dst = _as_real(dst)
        if launch.runs_kernels(gradient.device):
            table, entries = counts.table(result.nbytes // counts.length)
            layouts = view_of(src), view_of(dst), axis, src.itemsize
            sums = collapse(*layouts, name_of(src.dtype), table, counts.longest, launching.mirrors_tiles())
            buffers = {"src": src, "dst": dst, "table": entries}
            if sums.scratch_bytes:
                buffers["scratch"] = dst.new_empty(sums.scratch_bytes, dtype=torch.uint8)
            for call in sums.launches:
                launching.run(call, buffers)
        elif dst.itemsize >= 4:
            dst.zero_().index_add_(axis, counts.elements, src)
        else:
            dst.copy_(_widened_sums(src, axis, counts))

    return launching.write(result, counts.device, fill)


def _widened_sums(src: torch.Tensor, axis: int, counts: Counts) -> torch.Tensor:
    """In float32, converting a slab at a time so that the copy stays in the cache."""
    sums = src.new_zeros(resized(src.shape, axis, counts.length), dtype=torch.float32)
    copies = max(1, _SLAB * counts.total // max(src.numel(), 1))
    for elements, slab in zip(counts.elements.split(copies), src.split(copies, axis), strict=True):
        sums.index_add_(axis, elements, slab.float())
    return sums


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor
