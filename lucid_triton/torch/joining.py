"""`cat` and `stack`, with torch's signatures and memory formats."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch

from ..api.dispatch import call_listed
from ..api.stand_in import StandIn
from ..api.tensor import Tensor
from ..aten import OPERATORS, Operator
from ..ops import joining
from .functions import ArgumentError, _is_special, either


def cat(tensors: Sequence[torch.Tensor], dim: SupportsIndex | None = None, *, axis: Any = None, out: Any = None) -> Any:
    """`torch.cat`: the result is channels-last if every tensor is, and a tensor of shape (0,) fits anywhere.

    >>> import torch
    >>> cat([torch.ones(1, 2), torch.zeros(0), torch.zeros(1, 1)], -1).tolist()
    [[1.0, 1.0, 0.0]]
    """
    return _join(OPERATORS["cat"], tensors, either("dim", dim, "axis", axis), out)


def stack(
    tensors: Sequence[torch.Tensor], dim: SupportsIndex | None = None, *, axis: Any = None, out: Any = None
) -> Any:
    """`torch.stack`.

    >>> import torch
    >>> stack([torch.ones(2), torch.zeros(2)], 1).tolist()
    [[1.0, 0.0], [1.0, 0.0]]
    """
    return _join(OPERATORS["stack"], tensors, either("dim", dim, "axis", axis), out)


def _join(op: Operator, tensors: Any, dim: Any, out: Any) -> Any:
    dim = 0 if dim is None else dim
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{op.name}: tensors must be a list or a tuple of tensors, not one {type(tensors).__name__}")
    if len(tensors) > joining.MOST_TENSORS:
        raise ArgumentError(f"{op.name}: {joining.too_many(len(tensors))}")
    data = [tensor.torch() if isinstance(tensor, Tensor) else tensor for tensor in tensors]
    if any(_is_special(tensor) or isinstance(tensor, StandIn) for tensor in data):
        return getattr(torch, op.name)(tensors, dim, **({} if out is None else {"out": out}))
    arguments = len(data) > 0 and data[0].is_cpu, dim
    try:
        if isinstance(out, torch.Tensor) and data and (not out.numel() or any(t.dtype != out.dtype for t in data)):
            return _fitted(op, data, arguments, out)
        return call_listed(op, list(tensors), arguments, out)
    except ValueError as error:
        raise ArgumentError(*error.args) from None


def _fitted(op: Operator, tensors: list[torch.Tensor], arguments: tuple[Any, ...], out: torch.Tensor) -> torch.Tensor:
    """torch grows an empty `out`, and converts to any dtype of the result's kind or a wider kind."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*tensors, out)):
        raise ValueError(f"{op.name}: out= cannot be used where a gradient is required")
    like = call_listed(op, [torch.empty_like(tensor, device="meta") for tensor in tensors], arguments)
    if not torch.can_cast(like.dtype, out.dtype):
        raise TypeError(f"{op.name}: out has dtype {out.dtype}, to which the result's, {like.dtype}, is not cast")
    if not out.numel() and out.shape != like.shape and out.device == tensors[0].device:
        out.resize_(like.shape)
        out.as_strided_(like.shape, like.stride() if op.name == "cat" else out.stride())
    converted = tensors if like.dtype == out.dtype else [tensor.to(out.dtype) for tensor in tensors]
    return call_listed(op, converted, arguments, out)
