"""How the traced tensors of Inductor's graph lie in memory. No answer about that adds a guard."""

import torch
from torch.fx import Node

from ...compat.inductor import example
from ...maps.layouts import channels_last_order, inverse_order
from .places import known

Tensor = torch.Tensor


def order_of(dense: Tensor) -> list[int]:
    """Its axes from outermost to innermost. An axis of length 1 has the stride of the next longer one outside it."""
    return sorted(range(dense.ndim), key=lambda n: (example(dense.stride(n)), example(dense.size(n))), reverse=True)


def dense_copy(x: Tensor, order: list[int]) -> Tensor:
    """With its axes in this order, and in torch's own spelling where there is one."""
    if order == sorted(order):
        return x.clone(memory_format=torch.contiguous_format)
    if x.ndim in (4, 5) and tuple(order) == channels_last_order(x.ndim):
        return x.clone(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse_order(order))


def long_axes(x: Tensor) -> list[int]:
    """From outermost to innermost."""
    return [axis for axis in order_of(x) if example(x.size(axis)) > 1]


def lie_alike(x: Tensor, y: Tensor) -> bool:
    return all(known(size == 1) or known(a == b) for size, a, b in zip(x.shape, x.stride(), y.stride(), strict=True))


def has_same_layout(x: Tensor, y: Tensor) -> bool:
    """Down to their offsets, the strides of their axes of length 1, and the size of the memory that they are in."""
    numbers = [(*each.stride(), each.storage_offset(), each.untyped_storage().nbytes()) for each in (x, y)]
    return all(known(a == b) for a, b in zip(*numbers, strict=True))


def is_contiguous(node: Node) -> bool:
    return is_dense(node.meta["val"], tuple(range(node.meta["val"].ndim)))


def is_dense(x: Tensor, order: tuple[int, ...]) -> bool:
    """At the sizes that were traced."""
    step = 1
    for axis in reversed(order):
        if example(x.size(axis)) != 1 and example(x.stride(axis)) != step:
            return False
        step *= example(x.size(axis))
    return True
