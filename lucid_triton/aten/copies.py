"""Copies, casts and joins."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..base.dtypes import name_of
from ..maps import CONTIGUOUS, KEEP_CHANNELS_LAST, KEEP_ORDER, Cast, Format, IndexMap, casts, channels_last, layouts
from ..ops import joining
from ..ops.arguments import index
from ..runtime.memory import overlaps_itself
from . import sizes, verdicts
from .refusals import AT_COPY_SPEED, BETWEEN_DEVICES, DTYPES, is_channels_last, require
from .table import Operator, add, operator
from .views import expand

_COPIED = DTYPES | {torch.float8_e4m3fn, torch.float8_e5m2}


def _require_copyable(source: torch.dtype, target: torch.dtype) -> None:
    if source == target:
        require(source in _COPIED, f"its dtype is {source}")
    elif not casts.fits_kernel(Cast(name_of(source), name_of(target))):
        raise ValueError(f"the kernels do not convert {source} to {target}")


# Copies


def _copy_into(m: IndexMap, shape: tuple[int, ...], dtype: str) -> IndexMap:
    return expand(m, shape).cast(str(m.dtype), dtype)


def _accept_copy(out: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> tuple[Any, ...]:
    require(out.device == source.device, BETWEEN_DEVICES)
    _require_copyable(source.dtype, out.dtype)
    require(not overlaps_itself(out), "the elements that it writes overlap")
    return tuple(out.shape), name_of(out.dtype)


add(
    Operator("copy_", _copy_into, kind="copy", accept=_accept_copy, is_fast=verdicts.copy),
    operands=lambda out, source, *_: ((source,), out),
)


def _copy(m: IndexMap, dtype: str | None, memory_format: str) -> IndexMap:
    return m if dtype is None else m.cast(str(m.dtype), dtype)


def _copy_format(m: IndexMap, on_cpu: bool, dtype: str | None, memory_format: str) -> Format:
    if memory_format == "preserve_format":
        return KEEP_ORDER
    return CONTIGUOUS if memory_format == "contiguous_format" else channels_last(m.rank)


def _as_copy_into(source: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> tuple[Any, ...]:
    device = torch.device(options.pop("device", None) or source.device)
    require(device.type == source.device.type and device.index in (None, source.device.index), BETWEEN_DEVICES)
    out = torch.empty_like(source, **options)
    require(not verdicts.copy(out, source), AT_COPY_SPEED)
    return out, source


_CLONE = add(Operator("clone", _copy, _copy_format, kind="copy", accept=_as_copy_into, through_copy=True))
add(_CLONE, name="_to_copy", size=sizes.CONVERTED)


# Joins

_JOIN: dict[str, Any] = {
    "listed": True,
    "kind": "join",
    "size": sizes.PIECES,
    "operands": lambda pieces, dim=0: (pieces, None),
}


def _check_dim(name: str, dim: Any, rank: int) -> None:
    if rank and isinstance(dim := index(dim), int) and not -rank <= dim < rank:
        raise IndexError(f"{name}: dim {dim} is out of range for a result with {rank} axes")


def _check_cat(inputs: Sequence[IndexMap], dim: Any = 0) -> None:
    _check_dim("cat", dim, next((m.rank for m in inputs if m.shape != (0,)), 0))


def _cat_format(inputs: Sequence[IndexMap], on_cpu: bool, dim: Any = 0) -> Format:
    return KEEP_CHANNELS_LAST if inputs[0].rank in (4, 5) else CONTIGUOUS


def _accept_cat(pieces: Sequence[torch.Tensor], dim: int = 0) -> None:
    require(len({piece.device for piece in pieces}) == 1, "its pieces are on several devices")
    dtypes = {piece.dtype for piece in pieces}
    result = functools.reduce(torch.promote_types, dtypes) if dtypes <= {*DTYPES, torch.bool} else pieces[0].dtype
    for dtype in dtypes:
        _require_copyable(dtype, result)


@operator(format=_cat_format, check=_check_cat, accept=_accept_cat, is_fast=verdicts.cat, **_JOIN)
def cat(inputs: Sequence[IndexMap], dim: Any = 0) -> Any:
    """A tensor of shape (0,) fits anywhere."""
    if any([m.rank == 0 for m in inputs]):  # noqa: C419  (a list is quicker)
        raise ValueError(joining.RANK_ZERO)
    first = next((m for m in inputs if m.shape != (0,)), None)
    if first is None:
        return joining.joined(inputs, inputs, 0)
    axis = joining.joined_axis("dim", index(dim), first)
    empty = (*first.shape[:axis], 0, *first.shape[axis + 1 :])
    return joining.joined(inputs, [m.reshape(empty) if m.shape == (0,) else m for m in inputs], axis)


def _check_stack(inputs: Sequence[IndexMap], dim: Any = 0) -> None:
    _check_dim("stack", dim, inputs[0].rank + 1)


def _stack_format(inputs: Sequence[IndexMap], on_cpu: bool, dim: Any = 0) -> Format:
    """torch concatenates, and then views the result with the new axis, unless that is the last."""
    rank = inputs[0].rank
    axis = index(dim) % (rank + 1)
    if rank not in (4, 5) or axis == rank:
        return CONTIGUOUS
    order = [each + (each >= axis) for each in layouts.channels_last_order(rank)]
    order.insert(order.index(axis + 1), axis)
    return Format("keep_channels_last", tuple(order))


def _accept_stack(pieces: Sequence[torch.Tensor], dim: int = 0) -> None:
    _accept_cat(pieces)
    first = pieces[0]
    if len(pieces) == 1 or 1 in first.shape:
        is_last = is_channels_last(first) or layouts.is_channels_last((*first.shape, 1), (*first.stride(), 1))
        require(not is_last, "its strides are ambiguous, so we take the cat that torch makes of it")


@operator(format=_stack_format, check=_check_stack, accept=_accept_stack, is_fast=verdicts.stack, **_JOIN)
def stack(inputs: Sequence[IndexMap], dim: Any = 0) -> Any:
    return joining.stack(inputs, dim)
