"""`accelerate`'s use of the engine: on real tensors, from inside torch's dispatcher."""

import marshal
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch

from ..aten.table import Operands
from ..base.caches import Cache
from ..engine import autograd, outputs, plans
from ..engine.calls import Call, Op, key_of
from ..engine.context import context
from ..engine.operands import fields_of, require_storage
from ..engine.passes import SinglePass
from ..engine.tracing import apply_traced

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class Request(NamedTuple):
    """A call in the engine's terms."""

    op: Op
    sources: Sequence[torch.Tensor]
    arguments: tuple[Any, ...]
    out: torch.Tensor | None = None
    backward: Op | None = None  # the op to transpose for the gradient, if not `op`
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
kept = cast(Cache[Planned], plans.cache)


def tensors_in(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """Those among an operator's arguments, and in its lists."""
    tensors = []
    for value in (*args, *kwargs.values()):
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += [each for each in value if isinstance(each, torch.Tensor)]
    return tensors


def key_for(name: str, args: Arguments, kwargs: Keywords, tensors: Sequence[torch.Tensor]) -> Hashable:
    """Equal for calls that have one plan. None for a call whose plan is not kept."""
    if len(tensors) > plans.MOST_CACHED_SOURCES or name == "repeat_interleave.self_Tensor":  # its counts are data
        return None
    others = [... if isinstance(other, torch.Tensor) else other for other in (*args[1:], *kwargs.values())]
    return name, tuple(kwargs), marshal.dumps(others, 2), plans.conditions(), *map(fields_of, tensors)


def plan_of(key: Hashable, operands: Operands, request: Callable[[], Request]) -> Planned:
    """Raises a `ValueError` unless one pass does the whole call. Nothing is compiled yet."""
    (sources, out), planned = operands, kept.get(key)
    if not planned or (out is not None and not _is_apart(planned, sources[0], out)):
        planned = new_plan(request())
        if key and not planned.plan.in_place:
            kept.keep(key, planned)
    planned.plan.require_storage(sources)
    return planned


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
        forward = request._replace(op=request.backward).call()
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


def gradient_of(planned: Planned, upstream: torch.Tensor) -> torch.Tensor:
    """For any dense tensor. It can be differentiated in turn."""
    if torch.compiler.is_compiling():
        return apply_traced(planned.forward.built().transpose, [upstream])[0]
    return autograd.apply(planned.forward.transpose, [upstream])[0]
