"""Both ops and their transposes as torch operators, for tensors that something traces, batches or intercepts."""

from collections.abc import Sequence
from typing import Any

import torch

from ..base.dtypes import fill_bits
from ..engine.library import define_linear
from ..maps import Number
from ..ops.padding import share
from .counts import Counts
from .repeating import repeated, resized, summed
from .stacking import Shapes, stacked, unstacked

Tensor = torch.Tensor


def _repeat(tensor: Tensor, counts: Tensor, axis: int | None, total: int | None) -> Tensor:
    length = tensor.numel() if axis is None else tensor.shape[axis]
    return repeated(tensor.detach(), Counts(counts, length, total, tensor.device), axis)


def _fake_repeat(tensor: Tensor, counts: Tensor, axis: int | None, total: Any) -> Tensor:
    total = torch.library.get_ctx().new_dynamic_size() if total is None else total
    return tensor.new_empty(resized(tensor.shape, axis, total))


def _batch_repeat(tensor: Tensor, counts: Tensor, axis: int | None, total: int | None) -> Tensor:
    return repeat(tensor.unsqueeze(-1).flatten(1) if axis is None else tensor, counts, (axis or 0) + 1, total)


repeat: Any = define_linear(
    "repeat",
    "(Tensor input, Tensor counts, int? axis, SymInt? total) -> Tensor",
    _repeat,
    _fake_repeat,
    _batch_repeat,
    lambda gradient, shape, counts, axis, total: sum_repeats(gradient, counts, axis or 0).reshape(shape),
    lambda direction, *others: repeat(direction, *others),
)


def _sum_repeats(gradient: Tensor, counts: Tensor, axis: int) -> Tensor:
    return summed(gradient.detach(), Counts(counts, len(counts), gradient.shape[axis], gradient.device), axis)


sum_repeats: Any = define_linear(
    "sum_repeats",
    "(Tensor input, Tensor counts, int axis) -> Tensor",
    _sum_repeats,
    lambda gradient, counts, axis: gradient.new_empty(resized(gradient.shape, axis, counts.shape[0])),
    lambda gradient, counts, axis: sum_repeats(gradient, counts, axis + 1),
    lambda tensor, shape, counts, axis: repeat(tensor, counts, axis, shape[axis]),
    lambda direction, *others: sum_repeats(direction, *others),
)


def _slots(tensors: Sequence[Tensor], shape: Sequence[int], *_: object) -> Tensor:
    return tensors[0].new_empty((len(tensors), *shape))


def _pad_stack(tensors: Sequence[Tensor], shape: Sequence[int], value: Number, align: str) -> Tensor:
    kind = tensors[0].dtype, tensors[0].device, len(shape)
    if any((tensor.dtype, tensor.device, tensor.ndim) != kind for tensor in tensors):
        raise ValueError(f"pad_stack: this call was traced for tensors of one dtype, device and rank: {kind}")
    shapes = [tensor.shape for tensor in tensors]
    _check_fit(shapes, shape)
    return stacked(tensors, shapes, fill_bits(value, tensors[0].dtype), align, _slots(tensors, shape))


def _check_fit(shapes: Shapes, slot: Sequence[int]) -> None:
    """A traced graph can be called with other sizes than it was traced for."""
    largest = tuple(map(max, zip(*shapes, strict=True)))
    if any(size > room for size, room in zip(largest, slot, strict=True)):
        raise ValueError(f"pad_stack: this call was traced for the shape {tuple(slot)}, and the tensors need {largest}")


def _batch_pad_stack(tensors: Sequence[Tensor], shape: Sequence[int], value: Number, align: str) -> Tensor:
    return pad_stack(tensors, (tensors[0].shape[0], *shape), value, align).movedim(1, 0)


pad_stack: Any = define_linear(
    "pad_stack",
    "(Tensor[] tensors, SymInt[] shape, Scalar value, str align) -> Tensor",
    _pad_stack,
    _slots,
    _batch_pad_stack,
    lambda gradient, shapes, shape, value, align: unstack_shapes(gradient, shapes, align),
    lambda directions, shape, value, align: pad_stack(directions, shape, 0, align),
)


def unstack_shapes(padded: Tensor, shapes: Shapes, align: str) -> Sequence[Tensor]:
    return _unstack(padded, [size for shape in shapes for size in shape], align)


def _shapes(sizes: Sequence[int], count: int, rank: int) -> Shapes:
    return [sizes[i * rank : (i + 1) * rank] for i in range(count)]


def _run_unstack(padded: Tensor, sizes: Sequence[int], align: str) -> list[Tensor]:
    shapes = _shapes(sizes, len(padded), padded.ndim - 1)
    _check_fit(shapes, padded.shape[1:])
    return unstacked(padded, shapes, align)


def _batch_unstack(padded: Tensor, sizes: Sequence[int], align: str) -> Sequence[Tensor]:
    shapes = [(padded.shape[0], *shape) for shape in _shapes(sizes, padded.shape[1], padded.ndim - 2)]
    return unstack_shapes(padded.movedim(0, 1), shapes, align)


_unstack: Any = define_linear(
    "unstack",
    "(Tensor input, SymInt[] sizes, str align) -> Tensor[]",
    _run_unstack,
    lambda padded, sizes, align: list(map(padded.new_empty, _shapes(sizes, padded.shape[0], padded.ndim - 1))),
    _batch_unstack,
    lambda tensors, shape, sizes, align: pad_stack(tensors, shape[1:], 0, align),
    lambda direction, *others: _unstack(direction, *others),
)


# `is_grads_batched` uses torch's older vmap, which loops over an operator by itself unless it has a list of tensors.
@torch.library.impl("lucid_triton::pad_stack", "Batched")
def _pad_each(tensors: Sequence[Tensor], shape: Sequence[int], value: Any, align: str) -> Tensor:
    padded = [torch.constant_pad_nd(tensor, _widths(tensor.shape, shape, align), value) for tensor in tensors]
    return torch.stack(padded)


@torch.library.impl("lucid_triton::unstack", "Batched")
def _trim_each(padded: Tensor, sizes: Sequence[int], align: str) -> list[Tensor]:
    widths = (_widths(shape, padded.shape[1:], align) for shape in _shapes(sizes, len(padded), padded.ndim - 1))
    return [torch.constant_pad_nd(padded[i], [-width for width in each]) for i, each in enumerate(widths)]


def _widths(shape: Sequence[int], slot: Sequence[int], align: str) -> list[int]:
    return [width for size, room in zip(shape[::-1], slot[::-1], strict=True) for width in share(room - size, align)]
