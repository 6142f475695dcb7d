"""Applying a map to a torch tensor, with its gradient. A map is linear, so its gradient is its transpose."""

from typing import Any

import torch
from torch.autograd import forward_ad

from ..maps import IndexMap
from .plans import Plan, direct_copy, plan_for

_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_is_compiling = torch.compiler.is_compiling
_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_tracing = torch._C._is_tracing
_has_storage = torch._C._has_storage


def is_eager(tensor: object) -> bool:
    """Whether this is a real tensor that nothing traces, batches or intercepts, so it can skip torch's dispatcher."""
    return (
        not _is_compiling()
        and type(tensor) in _ORDINARY
        and not (_transforms_active() or _dispatch_modes() or _is_tracing() or forward_ad._current_level >= 0)
        and _has_storage(tensor)  # type: ignore[arg-type]
    )


def apply(index_map: IndexMap, tensor: torch.Tensor) -> torch.Tensor:
    """Run any map on any torch tensor."""
    if not is_eager(tensor):
        from .library import apply_traced

        return apply_traced(index_map, tensor)
    for part in index_map.parts:
        plan = plan_for(part, tensor)
        tensor = run(plan, tensor) if plan else apply(part, direct_copy(tensor)).to(tensor.device)
    return tensor


def run(plan: Plan, tensor: torch.Tensor) -> torch.Tensor:
    return _record(tensor, plan) if tensor.requires_grad and torch.is_grad_enabled() else plan(tensor)


class Move(torch.autograd.Function):
    """Keeps the map for the backward pass, and no tensor."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, plan: Plan) -> torch.Tensor:
        ctx.index_map = plan.index_map
        return plan(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:  # type: ignore[override]
        return apply(ctx.index_map.transpose, gradient), None


# `Function.apply` first looks for functorch's wrappers, which `is_eager` has ruled out.
_record = super(torch.autograd.Function, Move).apply  # type: ignore[misc]
