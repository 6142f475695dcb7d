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
from .conversion import plain
from .errors import explained, require_dense
from .tensor import Tensor
from .tracer import Tracer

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
                    context.announce(plan, (a,))
                return record(plan, a) if a.requires_grad and torch.is_grad_enabled() else plan.move(a)
            except (ValueError, TypeError) as error:
                raise explained(error, op.__name__, a) from None
    if isinstance(a, torch.Tensor):
        return _call_torch(op, [a], arguments, out)
    if isinstance(a, Tracer):
        return _call_traced(op, a, arguments, out)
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
    if traced := [tensor for tensor in tensors if isinstance(tensor, Tracer)]:
        return _call_traced(op, traced[0], arguments, out, tensors)
    if not tensors:
        raise ValueError(f"{name}: tensors is empty, so there is no dtype or rank to give the result")
    result = _call_torch(op, _as_torch(name, tensors), arguments, out, listed=True)
    return result if isinstance(tensors[0], torch.Tensor) or isinstance(out, Tensor) else Tensor.wrap(result)


def view(op: Op, a: Any, arguments: tuple[Any, ...]) -> Any:
    """For an op that only permutes axes or only reshapes, which outside a fused function needs no copy."""
    if isinstance(a, Tracer):
        return _call_traced(op, a, arguments, None)
    data = a if isinstance(a, torch.Tensor) else Tensor(a)._torch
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


def _call_traced(op: Op, a: Tracer, arguments: tuple[Any, ...], out: Any, joined: Sequence[Any] = ()) -> Any:
    if out is not None:
        raise TypeError(f"{op.__name__}: out= cannot be used in a fused function, which keeps no intermediates")
    if any(isinstance(argument, PerElement) for argument in arguments):
        raise TypeError(
            f"{op.__name__}: a count per element cannot be fused; repeat before or after the fused function"
        )
    return a.joining(op, joined, arguments) if joined else a.applying(op, *arguments)


def _as_torch(name: str, tensors: Sequence[Any]) -> list[torch.Tensor]:
    """Bare lists have no dtype of their own, so they take one that suits all that is not empty."""
    sources = [t if isinstance(t, torch.Tensor) else _entry(name, number, t) for number, t in enumerate(tensors)]
    if all(isinstance(t, (list, tuple)) for t in tensors):
        dtypes = {source.dtype for source in sources if source.numel()} or {sources[0].dtype}
        sources = [source.to(functools.reduce(torch.promote_types, dtypes)) for source in sources]
    return sources


def _entry(name: str, number: int, data: Any) -> torch.Tensor:
    try:
        return (data if isinstance(data, Tensor) else Tensor(data))._torch
    except (ValueError, TypeError) as error:
        raise type(error)(f"{name}: tensors[{number}], a {type(data).__name__}, is not a tensor: {error}") from None
