"""The gradients of a call's sources: views of the upstream gradient where they will do, and else the transposed map."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..base.caches import Cache
from ..compat.eager import is_eager
from ..maps import Join, Layout, Map, Permute, as_view
from ..maps.gradient_parts import gradient_views
from ..maps.slices import undone
from .calls import Call
from .operands import Operand, Tensors
from .passes import Plan
from .tasks import MOST_IN_ARGUMENTS

Gradients = list[torch.Tensor | None]
Views = Callable[[Call, torch.Tensor, Sequence[bool]], Gradients]

_layouts: Cache[list[Layout | None]] = Cache(1024)  # of a join's views, by the call and the upstream strides
_needs_kernel: Cache[bool] = Cache(4096)  # calls on one tensor whose gradient is no view, likewise


def gradients(
    call: Call,
    given: Sequence[torch.Tensor | None],
    needed: Sequence[bool],
    apply: Callable[[Call, Tensors], Tensors],
    views: Views | None,
) -> Gradients:
    """For each source that is `needed`, from what is `given` for each output.

    An output whose gradient is None is not read, and a source that only such outputs read gets None.
    """
    used = [number for number, gradient in enumerate(given) if gradient is not None]
    upstream = [each if each.layout is torch.strided else each.to_dense() for each in given if each is not None]
    if not used:
        return [None] * len(needed)
    if len(used) < len(given):
        used, upstream = filled_in(call.map, call.map.outputs, used, upstream)
        read = set(call.map.sources_of(used))
        needed = [wanted and number in read for number, wanted in enumerate(needed)]
    found: Gradients = views(call, upstream[0], needed) if views and len(given) == 1 else [None] * len(needed)
    if kept := [number for number, wanted in enumerate(needed) if wanted and found[number] is None]:
        whole = len(kept) == len(needed) and len(used) == len(given)
        made = apply(call.gradient(None if whole else (tuple(kept), tuple(used))), upstream)
        for place, number in enumerate(kept):
            found[number] = made[place if len(made) == len(kept) else number]  # a padded stack gives every piece
    return found


def filled_in(linear_map: Map, like: Sequence[Any], numbers: list[int], given: Tensors) -> tuple[list[int], Any]:
    """A ragged map takes all its tensors, so it gets zeros for those of `like` that are not among `numbers`."""
    if not linear_map.ragged:
        return numbers, given
    known = dict(zip(numbers, given, strict=True))
    return list(range(len(like))), [known[n] if n in known else given[0].new_zeros(m.shape) for n, m in enumerate(like)]


def views_of(call: Call, upstream: torch.Tensor, needed: Sequence[bool]) -> Gradients:
    """The views that torch's own gradient would give, and None for the other sources."""
    if len(needed) == 1:
        return [rearranged(call, upstream)]
    linear_map = call.map
    if linear_map.plain:  # among many pieces, torch converts those of another dtype
        dtype = linear_map.results[0].index_map.dtype
        if len(needed) > MOST_IN_ARGUMENTS or all(each.dtype == dtype for each in linear_map.inputs):
            return split(call, upstream, needed)
    # The gradient of `as_strided` is wrong where the upstream gradient is expanded.
    if not is_eager(upstream) or (upstream.requires_grad and torch.is_grad_enabled()):
        return [None] * len(needed)
    first = upstream.storage_offset()
    return [
        upstream.as_strided(view.shape, view.strides, first + view.offset) if view and wanted else None
        for view, wanted in zip(_view_layouts(call, upstream.stride()), needed, strict=True)
    ]


def viewed(plan: Plan, upstream: Operand) -> list[bool]:
    """For each source, whether its gradient is a view of this upstream gradient."""
    if not plan.may_view:
        return [False] * len(plan.sources)
    stand_in = torch.empty_strided(upstream.shape, upstream.strides, dtype=upstream.dtype, device="meta")
    return [view is not None for view in views_of(plan.call, stand_in, [True] * len(plan.sources))]


def pieces_of(whole: torch.Tensor, join: Join) -> Tensors:
    """Where each piece lies in a tensor like the join's result, as views."""
    reads, axis, stacked = join
    if is_eager(whole):
        return whole.unbind(axis) if stacked else whole.split_with_sizes([m.shape[axis] for _, m in reads], axis)
    # An op for each, as in torch's own gradient. Inductor would compute `whole` again for each result of a single op.
    if stacked:
        return [whole.select(axis, number) for number in range(len(reads))]
    pieces, start = [], 0
    for _, m in reads:
        pieces.append(whole.narrow(axis, start, m.shape[axis]))
        start += m.shape[axis]
    return pieces


def split(call: Call, upstream: torch.Tensor, needed: Sequence[bool]) -> Gradients:
    """For a plain join, by torch's own views."""
    (join,) = call.map.joins
    results: Gradients = []
    for part, (_, m), own, wanted in zip(pieces_of(upstream, join), join.reads, call.map.inputs, needed, strict=True):
        if wanted and m.stages:
            dtype = getattr(torch, str(own.dtype))
            part = (part.real if part.is_complex() and not dtype.is_complex else part).reshape(own.shape).to(dtype)
        results.append(part if wanted else None)
    return results


def _view_layouts(call: Call, strides: tuple[int, ...]) -> list[Layout | None]:
    key = call.key, call.inputs, strides
    if call.key is not None and (known := _layouts.get(key)):
        return known
    upstream = Layout(call.map.results[0].index_map.shape, strides)
    views = [as_view(view, upstream) if view else None for view in gradient_views(call.map.assembly)]
    return views if call.key is None else _layouts.keep(key, views)


def rearranged(call: Call, upstream: torch.Tensor) -> torch.Tensor | None:
    """None unless the call only permutes and reshapes, and these strides let views undo that."""
    if upstream.numel() != math.prod(call.inputs[0][0]) or not is_eager(upstream):  # known without building the map
        return None
    key = call.key, call.inputs, upstream.stride()
    if call.key is not None and key in _needs_kernel:
        return None
    path = call.map.path
    stages = undone(path) if path else None
    if stages is not None:
        with contextlib.suppress(RuntimeError):  # strides cannot express it
            for stage in stages:
                upstream = upstream.permute(stage.order) if isinstance(stage, Permute) else upstream.view(stage.shape)
            return upstream
    if call.key is not None:
        _needs_kernel.keep(key, True)
    return None
