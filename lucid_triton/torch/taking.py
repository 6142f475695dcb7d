"""Runs a call that `accelerate` wants, and its gradient. Whatever we cannot run goes to torch."""

import functools
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ..aten import OPERATORS, Operator
from ..aten.table import Operands
from ..base.caches import Cache
from ..base.own_calls import thread
from ..compat import dispatcher
from ..compat.eager import is_eager, unchecked_apply
from ..engine import plans
from ..engine.context import context
from ..runtime.compiler import CacheError
from . import running
from .blocks import blocks
from .moves import request_for
from .running import Arguments, Keywords, Planned
from .skipping import counted_as, gradient_name
from .warm import places_of, warm

_REFUSALS = (ValueError, TypeError, IndexError, OverflowError)
_verdicts: Cache[bool] = Cache(4096)  # one costs as much as the rest of a call


def take(
    mover: Operator,
    args: Arguments,
    kwargs: Keywords,
    by_torch: Callable[[], Any],
    at_autograd: bool,
    *,
    waits: bool,
    is_needed: bool,
) -> Any:
    """With `waits`, torch runs the call until it has recurred. `is_needed` takes it however fast torch is."""
    name, key, thread.busy = counted_as(mover.name), None, True
    try:
        try:
            with dispatcher.without_torch_function(), dispatcher.as_a_kernel():
                operands = mover.operands(*args, **kwargs)
                tensors = running.tensors_in(args, kwargs)
                device, conditions, planned = tensors[0].device, plans.conditions(), None
                try:
                    dispatcher.require_readable(tensors)
                    key = running.key_for(mover.name, args, kwargs, tensors)
                    if not is_needed and _is_fast(key, mover, args, kwargs):
                        warm.leave()
                    elif not waits or warm.has_waited(key):
                        planned = running.plan_of(key, operands, lambda: request_for(mover, args, kwargs))
                except _REFUSALS:
                    if key:
                        warm.leave()
                if planned and _has_failed(key):
                    warm.leave(whole=True)
                elif planned and planned.torch_is_faster:
                    warm.leave_as_tuned(planned, conditions)
                elif planned:
                    has_gradient = at_autograd and args[0].requires_grad and torch.is_grad_enabled()
                    result = _run(planned, mover, args, kwargs, operands, has_gradient)
                    if at_autograd and mover.name == "pad" and args[2:3] == ("circular",):
                        _version_as_torch_does(result, args[1])
                    if key and not has_gradient:
                        warm.launch(planned, conditions, lambda: places_of(mover, args, kwargs), waits)
                    blocks.count_move(name)
                    return result
        except Exception as error:
            failure = error.with_traceback(None)  # its frames may hold the memory that torch is about to need
        else:
            thread.busy = planned is not None  # of a call that we refuse, the copies may still be worth taking
            return by_torch()
        return _after_failure(name, key, device, failure, by_torch)
    finally:
        thread.busy = False


def _is_fast(key: Hashable, mover: Operator, args: Arguments, kwargs: Keywords) -> bool:
    if (verdict := _verdicts.get(key)) is None:
        verdict = mover.is_fast is not None and mover.is_fast(*args, **kwargs)
        if key:
            _verdicts.keep(key, verdict)
    return verdict


def _run(
    planned: Planned, mover: Operator, args: Arguments, kwargs: Keywords, operands: Operands, has_gradient: bool
) -> torch.Tensor:
    if not has_gradient:
        return running.run(planned.plan, *operands)
    context.announce(planned.plan, operands[0])
    rule = functools.partial(_gradient, planned, mover.name, args[1:], kwargs)
    if mover.name == "pad" and args[2:3] in (("reflect",), ("replicate",)):
        rule = functools.partial(_tied_to_input, rule, _new_edge(args[0]))
    return _with_our_gradient(args[0], planned, rule)


def _version_as_torch_does(padded: torch.Tensor, widths: list[int]) -> None:
    """It writes each part of a circular pad in place."""
    torch.autograd.graph.increment_version([padded] * (1 + sum(width > 0 for width in widths)))


@dispatcher.with_callable_node
class Move(torch.autograd.Function):
    """A taken call in autograd's graph. It keeps no tensor."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, planned: Planned, rule: Callable[[torch.Tensor], Any]) -> torch.Tensor:
        ctx.rule = rule
        ctx.set_materialize_grads(False)
        return planned.plan.move(tensor)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor | None) -> tuple[Any, None, None]:  # type: ignore[override]
        with dispatcher.without_torch_function():
            return None if upstream is None else ctx.rule(upstream), None, None


_with_our_gradient = unchecked_apply(Move)


class _Edge(torch.autograd.Function):
    """An empty tensor that leads back to another in the graph, with a gradient of zeros. It keeps no memory."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> torch.Tensor:
        ctx.like = tensor.shape, tensor.dtype, tensor.device
        ctx.set_materialize_grads(False)
        return torch.empty(0, device="cpu")

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor | None) -> torch.Tensor:  # type: ignore[override]
        shape, dtype, device = ctx.like
        return torch.zeros(shape, dtype=dtype, device=device)


class _Tied(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: torch.Tensor, edge: torch.Tensor) -> torch.Tensor:
        return gradient.detach()

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:  # type: ignore[override]
        return upstream, None


_new_edge = unchecked_apply(_Edge)


def _tied_to_input(rule: Callable[[torch.Tensor], Any], edge: torch.Tensor, upstream: torch.Tensor) -> Any:
    """torch's formula for these pads takes their input, so a recorded gradient leads back to it."""
    gradient = rule(upstream)
    return _Tied.apply(gradient, edge) if torch.is_grad_enabled() and is_eager(gradient) else gradient


def _gradient(planned: Planned, operator: str, args: Arguments, kwargs: Keywords, upstream: torch.Tensor) -> Any:
    """Ours, or by torch's own formula where the kernels cannot read the upstream gradient or do not work."""
    if upstream.layout is torch.strided and not is_eager(upstream):
        return running.gradient_of(planned, upstream)

    def by_torch() -> torch.Tensor:
        with torch.enable_grad():
            tensor = planned.plan.sources[0].allocate(upstream.device).requires_grad_()
            result = dispatcher.operator_named(operator)(tensor, *args, **kwargs)
        return torch.autograd.grad(result, tensor, upstream, create_graph=torch.is_grad_enabled())[0]

    name, was_busy, thread.busy = gradient_name(operator), thread.busy, True
    try:
        if upstream.layout is not torch.strided or dispatcher.is_lazy_clone(upstream) or _has_failed(planned.plan):
            return by_torch()
        try:
            with dispatcher.as_a_kernel():
                result = running.gradient_of(planned, upstream)
        except Exception as error:
            failure = error.with_traceback(None)
        else:
            if operator == "repeat_interleave.self_Tensor":  # torch adds into zeros, in place
                torch.autograd.graph.increment_version(result)
            blocks.count_move(name)
            return result
        return _after_failure(name, planned.plan, upstream.device, failure, by_torch)
    finally:
        thread.busy = was_busy


def _has_failed(key: Hashable) -> bool:
    return blocks.is_broken or (bool(blocks.failed_calls) and key is not None and key in blocks.failed_calls)


def _after_failure(
    name: str, key: Hashable, device: torch.device, error: Exception, by_torch: Callable[[], Any]
) -> Any:
    """Failing again would slow every such call, so it stays with torch. All calls do only if no kernel can run."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        _warn(f"this captured call of {name}", error)  # first, as the failure may have ended the capture
        return by_torch()
    result = by_torch()  # if this fails too, the call was at fault and not our kernels
    if blocks.is_broken or isinstance(error, (torch.OutOfMemoryError, MemoryError)) or "allocate memory" in str(error):
        return result
    if isinstance(error, CacheError) or not _can_load_a_kernel(device):
        blocks.is_broken = True
        warm.stop()
        _warn(f"{name} and every later call", error)
    else:
        blocks.failed_calls.add(key)
        _warn(f"this call of {name}", error)
    return result


def _warn(left: str, error: Exception) -> None:
    cause = f"{error} ({type(error).__name__})"
    warnings.warn(f"lucid_triton.torch.accelerate leaves {left} to torch: {cause}", stacklevel=2)


def _can_load_a_kernel(device: torch.device) -> bool:
    """Tries the plainest one, which fails only for want of Triton, its compilers or a driver."""
    try:
        with dispatcher.without_torch_function():
            running.new_plan(request_for(OPERATORS["flip"], (torch.empty(2, device=device), [0]), {})).plan.prepare()
    except Exception:
        return False
    return True
