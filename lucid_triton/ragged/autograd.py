"""Gradients of eager calls, which skip torch's dispatcher. Each op and its transpose are each other's gradient."""

from collections.abc import Sequence
from typing import Any

import torch

from ..engine.autograd import is_eager
from . import library
from .counts import Counts
from .repeating import repeated, summed
from .stacking import Shapes, stacked, unstacked


def are_eager(tensors: Sequence[torch.Tensor]) -> bool:
    """`is_eager` of each, which but for the storage depends only on the type."""
    if torch.compiler.is_compiling():
        return False
    one_of_each_type = {type(tensor): tensor for tensor in tensors}.values()
    return all(map(is_eager, one_of_each_type)) and all(map(torch._C._has_storage, tensors))


class Repeat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, counts: Counts, axis: int | None) -> torch.Tensor:
        ctx.counts, ctx.axis, ctx.shape = counts, axis, tensor.shape
        return repeated(tensor, counts, axis)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:  # type: ignore[override]
        counts, axis = ctx.counts, ctx.axis or 0
        if is_eager(gradient):
            sums = SumRepeats.apply(gradient, counts, axis)
        else:
            sums = library.sum_repeats(gradient, counts.as_tensor(), axis)
        return sums.reshape(ctx.shape) if ctx.axis is None else sums, None, None


class SumRepeats(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: torch.Tensor, counts: Counts, axis: int) -> torch.Tensor:
        ctx.counts, ctx.axis = counts, axis
        return summed(gradient, counts, axis)

    @staticmethod
    def backward(ctx: Any, tensor: torch.Tensor) -> tuple[torch.Tensor, None, None]:  # type: ignore[override]
        if is_eager(tensor):
            return Repeat.apply(tensor, ctx.counts, ctx.axis), None, None
        return library.repeat(tensor, ctx.counts.as_tensor(), ctx.axis, ctx.counts.total), None, None


class Stack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shapes: Shapes, whole: Sequence[int], fill: int, align: str, *tensors: Any) -> torch.Tensor:
        ctx.shapes, ctx.align = shapes, align
        return stacked(tensors, shapes, fill, align, tensors[0].new_empty(whole))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:  # type: ignore[override]
        needed, empty = ctx.needs_input_grad[4:], (0, *gradient.shape[2:])[: gradient.ndim - 1]
        shapes = [shape if wanted else empty for shape, wanted in zip(ctx.shapes, needed, strict=True)]
        if not is_eager(gradient):
            parts = library.unstack_shapes(gradient, shapes, ctx.align)
        elif torch.is_grad_enabled():
            parts = Unstack.apply(gradient, shapes, ctx.align)
        else:
            parts = unstacked(gradient, shapes, ctx.align)
        return (None,) * 4 + tuple(part if wanted else None for part, wanted in zip(parts, needed, strict=True))


class Unstack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: torch.Tensor, shapes: Shapes, align: str) -> tuple[torch.Tensor, ...]:
        ctx.shapes, ctx.whole, ctx.align = shapes, gradient.shape, align
        return tuple(unstacked(gradient, shapes, align))

    @staticmethod
    def backward(ctx: Any, *tensors: torch.Tensor) -> tuple[torch.Tensor, None, None]:  # type: ignore[override]
        if are_eager(tensors):
            return Stack.apply(ctx.shapes, ctx.whole, 0, ctx.align, *tensors), None, None
        return library.pad_stack(tensors, ctx.whole[1:], 0, ctx.align), None, None
