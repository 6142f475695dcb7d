"""`accelerate`'s use of the engine: on real tensors, from inside torch's dispatcher."""

import marshal
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import torch

from ..base.caches import Cache
from ..engine import autograd, outputs, plans
from ..engine.calls import Call, Op, key_of
from ..engine.context import context
from ..engine.operands import fields_of, require_storage
from ..engine.passes import SinglePass

Operands = tuple[Sequence[torch.Tensor], torch.Tensor | None]  # what a call reads, and what it writes in place


class Request(NamedTuple):
    """A call in the engine's terms."""

    op: Op
    sources: Sequence[torch.Tensor]
    arguments: tuple[Any, ...]
    out: torch.Tensor | None = None
    backward: tuple[Op, tuple[Any, ...]] | None = None  # the op to transpose for the gradient, if not `op`
    listed: bool = False  # `op` takes a list of maps

    def call(self) -> Call:
        inputs = tuple([(source.shape, source.dtype) for source in self.sources])
        return Call(self.op, self.arguments, inputs, key_of(self.op, self.arguments), self.listed)


class Planned(NamedTuple):
    plan: SinglePass
    forward: Call  # the one whose transpose is the gradient
    out_reach: int
    torch_is_faster: bool  # a sweep timed this very call so


# The checks of a request cost more than a launch, so a call like an earlier one skips them.
_planned = cast(Cache[Planned], plans.cache)


def plan_of(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], operands: Operands, request: Callable[..., Request]
) -> Planned:
    """Raises a `ValueError` unless one pass does the whole call. Nothing is compiled yet."""
    (sources, out), key = operands, _key(name, args, kwargs)
    planned = _planned.get(key)
    if planned and (out is None or _is_apart(planned, sources[0], out)):
        return planned
    planned = new_plan(request(*args, **kwargs))
    return _planned.keep(key, planned) if key and not planned.plan.in_place else planned


def _key(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    first, others = args[0], [*args[1:], *kwargs.values()]
    tensors = list(first) if type(first) is list else [first]
    tensors += [other for other in others if isinstance(other, torch.Tensor)]
    if len(tensors) > plans.MOST_CACHED_SOURCES or name == "repeat_interleave.self_Tensor":  # its counts are data
        return None
    numbers = marshal.dumps([None if isinstance(other, torch.Tensor) else other for other in others], 2)
    return name, numbers, plans.conditions(), *map(fields_of, tensors)


def _is_apart(planned: Planned, source: torch.Tensor, out: torch.Tensor) -> bool:
    require_storage(out, planned.out_reach)
    return not -planned.out_reach < out.data_ptr() - source.data_ptr() < planned.plan.reaches[0]


def new_plan(request: Request) -> Planned:
    if request.out is None:
        plan = plans.plan_for(request.call(), list(map(fields_of, request.sources)))
    else:
        plan = outputs.plan_into(request.call(), request.sources, request.out)
    if not isinstance(plan, SinglePass):
        raise ValueError("it needs a copy of its input first")
    forward = plan.call
    if request.backward is not None:
        forward = Request(request.backward[0], request.sources, request.backward[1]).call()
    return Planned(plan, forward, plan.results[0].reach, bool(plan.choice and plan.choice.torch_is_faster))


def run(plan: SinglePass, sources: Sequence[torch.Tensor], out: torch.Tensor | None) -> torch.Tensor:
    """Records no gradient, and leaves version counters alone."""
    if context.observers:
        with torch.no_grad():
            context.announce(plan, sources)
    if out is None:
        return plan.move(sources[0]) if len(sources) == 1 else plan(*sources)[0]
    plan.write(sources, out)
    return out


def run_with_gradient(
    plan: SinglePass, tensor: torch.Tensor, gradient_rule: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    (result,) = autograd.run(plan, (tensor,))
    result.grad_fn.gradient_rule = gradient_rule  # type: ignore[union-attr]
    return result


def gradient_of(planned: Planned, upstream: torch.Tensor) -> torch.Tensor:
    """For any dense tensor. It can be differentiated in turn."""
    if torch.compiler.is_compiling():
        return autograd.apply_traced(planned.forward.built().transpose, [upstream])[0]
    return autograd.apply(planned.forward.transpose, [upstream])[0]
