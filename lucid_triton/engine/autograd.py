"""Applying a call to torch tensors, with its gradient. Every map is linear, so its gradient is its transpose."""

from typing import Any

import torch

from ..compat.eager import are_eager, unchecked_apply
from .calls import Call
from .context import context
from .gradients import gradients, rearranged, views_of
from .operands import Tensors, fields_of
from .passes import Plan
from .plans import plan_for
from .tracing import apply_traced, traced_gradients


def apply(call: Call, tensors: Tensors) -> Tensors:
    """Runs any call on any dense torch tensors."""
    if not are_eager(tensors):
        return apply_traced(call.built(), tensors)
    return run(plan_for(call, list(map(fields_of, tensors))), tensors)


def run(plan: Plan, tensors: Tensors) -> Tensors:
    """For eager tensors that fit the plan."""
    if context.observers:
        plan = context.announce(plan, tensors)
    for tensor in tensors:
        if tensor.requires_grad and torch.is_grad_enabled():
            results = record(plan, *tensors)
            return results if type(results) is tuple else (results,)
    return (plan.move(tensors[0]),) if len(tensors) == 1 == len(plan.written) else plan(*tensors)


def run_without_gradient(call: Call, tensors: Tensors) -> Tensors:
    """For real tensors, below autograd."""
    plan = plan_for(call, list(map(fields_of, tensors)))
    return context.announce(plan, tensors)(*tensors)


class Linear(torch.autograd.Function):
    """Keeps the plan for the backward pass, and no tensor."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, *tensors: torch.Tensor) -> Any:
        ctx.plan = plan
        ctx.set_materialize_grads(False)
        if len(tensors) == 1 == len(plan.written):
            return plan.move(tensors[0])
        results, needed = tuple(plan(*tensors)), ctx.needs_input_grad[1:]
        if len(results) > 1 and not all(needed):
            ctx.mark_non_differentiable(*[results[n] for n in plan.call.map.constant_outputs(needed)])
        return results

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:  # type: ignore[override]
        plan, needed = ctx.plan, ctx.needs_input_grad[1:]
        if torch.compiler.is_compiling():
            return None, *traced_gradients(plan.call.built(), given, needed)
        if len(given) == 1 == len(needed) and (upstream := given[0]) is not None and upstream.layout is torch.strided:
            view = rearranged(plan.call, upstream) if plan.may_view else None  # the usual case, by a shorter way
            return None, apply(plan.call.transpose, (upstream,))[0] if view is None else view
        return None, *gradients(plan.call, given, needed, apply, views_of if plan.may_view else None)


record = unchecked_apply(Linear)
