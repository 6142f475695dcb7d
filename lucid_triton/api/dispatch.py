"""The way from a public function to a plan. A warm call is one dictionary lookup, an allocation and a launch."""

import functools
from collections.abc import Sequence
from marshal import dumps
from typing import Any

import torch

from ..compat.eager import ORDINARY, is_unwatched
from ..engine.autograd import apply, record, run
from ..engine.calls import Call, Op, key_of
from ..engine.context import context
from ..engine.operands import fields_of
from ..engine.outputs import plan_into, write
from ..engine.passes import Plan
from ..engine.plans import MOST_CACHED_SOURCES, cache, new_plan, plan_for, plan_key
from ..maps import IndexMap, Permute
from ..maps.ragged import PerElement
from ..ops import OPS, joining
from .conversion import plain
from .errors import explained, require_dense
from .stand_in import StandIn
from .tensor import Tensor

_cached, _NO_ARGUMENTS = cache.get, dumps((), 2)


def call(op: Op, a: Any, arguments: tuple[Any, ...], out: Any = None) -> Any:
    """`op(map, *arguments)` applied to `a`, which sets the kind of the result."""
    if out is None and is_unwatched(a):
        try:
            dumped, fields = dumps(arguments, 2) if arguments else _NO_ARGUMENTS, fields_of(a)
        except (ValueError, RuntimeError):  # arguments that are not plain, or a tensor that is not dense
            pass
        else:
            try:
                plan = _cached(key := plan_key(op, dumped, fields))
                if plan is None:
                    if (known := key_of(op, arguments, dumped)) and not a.is_quantized:
                        plan = new_plan(key, Call(op, arguments, ((fields[0], fields[2]),), known), (fields,))
                    else:
                        plan = plan_of(op, a, arguments)
                if context.observers:
                    plan = context.announce(plan, (a,))
                return record(plan, a) if a.requires_grad and torch.is_grad_enabled() else plan.move(a)
            except (ValueError, TypeError) as error:
                raise explained(error, op.__name__, a) from None
    if isinstance(a, StandIn):
        return _call_traced(op, a, arguments, out)
    if isinstance(a, torch.Tensor):
        return _call_torch(op, [a], arguments, out)
    result = call(op, (a if isinstance(a, Tensor) else Tensor(a))._torch, arguments, out)
    return out if isinstance(out, Tensor) else Tensor.wrap(result)


def call_listed(op: Op, tensors: Any, arguments: tuple[Any, ...], out: Any = None) -> Any:
    """`op(maps, *arguments)` applied to a list of tensors, of which the first sets the kind of the result."""
    if out is None and type(tensors) is list and 0 < len(tensors) <= MOST_CACHED_SOURCES and is_unwatched(tensors[0]):
        try:
            first, *others = [fields_of(t) if type(t) in ORDINARY else None for t in tensors]
            plan = _cached(plan_key(op, dumps(arguments, 2), first, tuple(others)))
        except (ValueError, RuntimeError):
            plan = None
        try:
            if plan:
                return run(plan, tensors)[0]
        except ValueError as error:
            raise explained(error, op.__name__, tensors[0], "first input") from None
    name = op.__name__
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{name}: tensors must be a list or a tuple of tensors, not one {type(tensors).__name__}")
    if len(tensors) > joining.MOST_TENSORS and op is not OPS["pad_stack"].positional:
        raise ValueError(f"{name}: {joining.too_many(len(tensors))}")
    if not tensors:
        raise ValueError(f"{name}: tensors is empty, so there is no dtype or rank to give the result")
    sources = _as_torch(name, tensors)
    if traced := [source for source in sources if isinstance(source, StandIn)]:
        result = _call_traced(op, traced[0], arguments, out, sources)
    else:
        result = _call_torch(op, sources, arguments, out, listed=True)
    return result if isinstance(tensors[0], torch.Tensor) or isinstance(out, Tensor) else Tensor.wrap(result)


def view(op: Op, a: Any, arguments: tuple[Any, ...]) -> Any:
    """For an op that only permutes axes or only reshapes, which outside a fused function needs no copy."""
    data = a if isinstance(a, torch.Tensor) else Tensor(a)._torch
    if isinstance(data, StandIn):
        result = _call_traced(op, data, arguments, None)
        return result if a is data else Tensor.wrap(result)
    try:
        m = op(IndexMap.identity(plain(data.shape)), *plain(arguments))
    except (ValueError, TypeError) as error:
        raise explained(error, op.__name__, data) from None
    stage = m.stages[0] if m.stages else None
    result = data.permute(stage.order) if isinstance(stage, Permute) else data.reshape(m.shape)
    return result if a is data else Tensor.wrap(result)


def plan_of(op: Op, a: torch.Tensor, arguments: tuple[Any, ...], out: torch.Tensor | None = None) -> Plan:
    """The plan for a call on real tensors. Raises if the op refuses the arguments, or `out` does not fit."""
    made = call_of(op, [a], arguments)
    return plan_for(made, [fields_of(a)]) if out is None else plan_into(made, [a], out)


def call_of(op: Op, tensors: Sequence[torch.Tensor], arguments: tuple[Any, ...], listed: bool = False) -> Call:
    for i, tensor in enumerate(tensors):
        require_dense(tensor)
        if i and tensor.device != tensors[0].device:
            raise ValueError(f"tensors[{i}] is on device {tensor.device}, and tensors[0] is on {tensors[0].device}")
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # which gives sizes as tensors
        return Call(op, plain(arguments), tuple([(plain(t.shape), t.dtype) for t in tensors]), None, listed)
    inputs = tuple([(t.shape, t.dtype) for t in tensors])
    if known := key_of(op, arguments):  # as given, since that is how a warm call looks for it
        return Call(op, arguments, inputs, known, listed)
    arguments = plain(arguments)
    return Call(op, arguments, inputs, key_of(op, arguments), listed)


def _call_torch(op: Op, tensors: list[torch.Tensor], arguments: tuple[Any, ...], out: Any, listed: bool = False) -> Any:
    try:
        made = call_of(op, tensors, arguments, listed)
        if out is None:
            return apply(made, tensors)[0]
        write(made, tensors, out._torch if isinstance(out, Tensor) else out)
    except (ValueError, TypeError) as error:
        raise explained(error, op.__name__, tensors[0], "first input" if listed else "input") from None
    return out


def _call_traced(op: Op, a: StandIn, arguments: tuple[Any, ...], out: Any, joined: Sequence[Any] = ()) -> Any:
    if out is not None:
        a._trace.refuse(TypeError(f"{op.__name__}: out= cannot be used in a fused function, which stores nothing"))
    for argument in arguments:
        if type(argument) is PerElement:
            a._refuse(f"{op.__name__} with a count per element")
    return a._joined(op, joined, arguments) if joined else a._applying(op, arguments)


def _as_torch(name: str, tensors: Sequence[Any]) -> list[torch.Tensor]:
    """Lists and arrays go to the tensors' device. Bare lists have no dtype, so they take one that suits them all."""
    device = next((t.device for t in tensors if isinstance(t, (torch.Tensor, Tensor))), None)
    sources = [
        t if isinstance(t, torch.Tensor) else _entry(name, number, t, device) for number, t in enumerate(tensors)
    ]
    if all(isinstance(t, (list, tuple)) for t in tensors):
        dtypes = {source.dtype for source in sources if source.numel()} or {sources[0].dtype}
        sources = [source.to(functools.reduce(torch.promote_types, dtypes)) for source in sources]
    return sources


def _entry(name: str, number: int, data: Any, device: torch.device | None) -> torch.Tensor:
    try:
        return (data if isinstance(data, Tensor) else Tensor(data, device=device))._torch
    except (ValueError, TypeError) as error:
        raise type(error)(f"{name}: tensors[{number}], a {type(data).__name__}, is not a tensor: {error}") from None
