"""Applying a call to torch tensors, with its gradient. Every map is linear, so its gradient is its transpose."""

from typing import Any

import torch

from ..compat.eager import are_eager, unchecked_apply
from .calls import Call
from .context import context
from .operands import fields_of
from .passes import Plan
from .plans import plan_for
from .tasks import Tensors, kind_of


def apply(call: Call, tensors: Tensors) -> Tensors:
    """Runs any call on any dense torch tensors."""
    if not are_eager(tensors):
        return apply_traced(call.built(), tensors)
    return run(plan_for(call, list(map(fields_of, tensors))), tensors)


def apply_traced(linear_map: Any, tensors: Tensors) -> Tensors:
    """Through torch's dispatcher."""
    return kind_of(linear_map).traced(linear_map, tensors)


def run(plan: Plan, tensors: Tensors) -> Tensors:
    """For eager tensors that fit the plan."""
    if context.observers:
        context.announce(plan, tensors)
    for tensor in tensors:
        if tensor.requires_grad and torch.is_grad_enabled():
            results = record(plan, *tensors)
            return results if type(results) is tuple else (results,)
    return (plan.move(tensors[0]),) if len(tensors) == 1 == len(plan.results) else plan(*tensors)


def run_without_gradient(call: Call, tensors: Tensors) -> Tensors:
    """For real tensors, below autograd."""
    plan = plan_for(call, list(map(fields_of, tensors)))
    context.announce(plan, tensors)
    return plan(*tensors)


class Linear(torch.autograd.Function):
    """Keeps the plan for the backward pass, and no tensor."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, *tensors: torch.Tensor) -> Any:
        ctx.plan = plan
        ctx.set_materialize_grads(False)
        return plan.move(tensors[0]) if len(tensors) == 1 == len(plan.results) else tuple(plan(*tensors))

    @staticmethod
    def backward(ctx: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:  # type: ignore[override]
        plan, needed = ctx.plan, ctx.needs_input_grad[1:]
        present = [gradient for gradient in given if gradient is not None]
        if not present:
            return (None,) * (1 + len(needed))
        gradients = [
            present[0].new_zeros(plan.results[i].shape, dtype=plan.results[i].dtype)
            if gradient is None
            else (gradient if gradient.layout is torch.strided else gradient.to_dense())
            for i, gradient in enumerate(given)
        ]
        if torch.compiler.is_compiling():
            return None, *apply_traced(plan.call.built().transpose, gradients)
        if plan.kind.backward is not None:
            return None, *plan.kind.backward(plan.call, gradients, needed)
        return None, *apply(plan.call.transpose, gradients)


record = unchecked_apply(Linear)
