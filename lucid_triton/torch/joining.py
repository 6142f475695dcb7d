"""`cat` and `stack`, with torch's signatures and memory formats."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch

from ..api.dispatch import call_listed
from ..api.stand_in import StandIn
from ..api.tensor import Tensor
from ..compat.eager import are_eager
from ..compat.operators import suggested_format
from ..engine.calls import Op
from ..maps import Format, IndexMap, Map, channels_last_order
from ..maps.layouts import is_channels_last
from ..ops import joining
from ..ops.aten import index
from .functions import ArgumentError, _is_special, either


def cat(tensors: Sequence[torch.Tensor], dim: SupportsIndex | None = None, *, axis: Any = None, out: Any = None) -> Any:
    """`torch.cat`: the result is channels-last if every tensor is, and a tensor of shape (0,) fits anywhere.

    >>> import torch
    >>> cat([torch.ones(1, 2), torch.zeros(0), torch.zeros(1, 1)], -1).tolist()
    [[1.0, 1.0, 0.0]]
    """
    return _join(cat_map, tensors, either("dim", dim, "axis", axis), out)


def stack(
    tensors: Sequence[torch.Tensor], dim: SupportsIndex | None = None, *, axis: Any = None, out: Any = None
) -> Any:
    """`torch.stack`.

    >>> import torch
    >>> stack([torch.ones(2), torch.zeros(2)], 1).tolist()
    [[1.0, 0.0], [1.0, 0.0]]
    """
    return _join(stack_map, tensors, either("dim", dim, "axis", axis), out)


def cat_map(inputs: Sequence[IndexMap], dim: Any, channels_last: bool) -> Map:
    _check_dim("cat", dim, next((m.rank for m in inputs if m.shape != (0,)), 0))
    result = joining.cat(inputs, dim)
    return (
        Map.of(inputs, result.joins[0], Format("fixed", channels_last_order(result.outputs[0].rank)))
        if channels_last
        else result
    )


def stack_map(inputs: Sequence[IndexMap], dim: Any, channels_last: bool) -> Map:
    rank = inputs[0].rank
    _check_dim("stack", dim, rank + 1)
    result = joining.stack(inputs, dim)
    (join,) = result.joins
    return Map.of(inputs, join, Format("fixed", joining.stacked_order(rank, join.axis))) if channels_last else result


cat_map.__name__, stack_map.__name__ = "cat", "stack"


def _check_dim(name: str, dim: Any, rank: int) -> None:
    if rank and isinstance(dim := index(dim), int) and not -rank <= dim < rank:
        raise IndexError(f"{name}: dim {dim} is out of range for a result with {rank} axes")


def all_channels_last(tensors: Sequence[torch.Tensor]) -> bool:
    """The second argument of `cat_map` and `stack_map`."""
    if are_eager(tensors):
        return tensors[0].ndim > 3 and all(is_channels_last(tensor.shape, tensor.stride()) for tensor in tensors)
    return all(tensor.ndim in (4, 5) and suggested_format(tensor) != torch.contiguous_format for tensor in tensors)


def _join(op: Op, tensors: Any, dim: Any, out: Any) -> Any:
    dim = 0 if dim is None else dim
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(
            f"{op.__name__}: tensors must be a list or a tuple of tensors, not one {type(tensors).__name__}"
        )
    if len(tensors) > joining.MOST_TENSORS:
        raise ArgumentError(f"{op.__name__}: {joining.too_many(len(tensors))}")
    data = [tensor.torch() if isinstance(tensor, Tensor) else tensor for tensor in tensors]
    if any(_is_special(tensor) or isinstance(tensor, StandIn) for tensor in data):
        return getattr(torch, op.__name__)(tensors, dim, **({} if out is None else {"out": out}))
    arguments = dim, len(data) > 0 and all_channels_last(data)
    try:
        if isinstance(out, torch.Tensor) and data and (not out.numel() or any(t.dtype != out.dtype for t in data)):
            return _fitted(op, data, arguments, out)
        return call_listed(op, list(tensors), arguments, out)
    except ValueError as error:
        raise ArgumentError(*error.args) from None


def _fitted(op: Op, tensors: list[torch.Tensor], arguments: tuple[Any, ...], out: torch.Tensor) -> torch.Tensor:
    """torch grows an empty `out`, and converts to any dtype of the result's kind or a wider kind."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*tensors, out)):
        raise ValueError(f"{op.__name__}: out= cannot be used where a gradient is required")
    like = call_listed(op, [torch.empty_like(tensor, device="meta") for tensor in tensors], arguments)
    if not torch.can_cast(like.dtype, out.dtype):
        raise TypeError(f"{op.__name__}: out has dtype {out.dtype}, to which the result's, {like.dtype}, is not cast")
    if not out.numel() and out.shape != like.shape and out.device == tensors[0].device:
        out.resize_(like.shape)
        out.as_strided_(like.shape, like.stride() if op is cat_map else out.stride())
    converted = tensors if like.dtype == out.dtype else [tensor.to(out.dtype) for tensor in tensors]
    return call_listed(op, converted, arguments, out)
