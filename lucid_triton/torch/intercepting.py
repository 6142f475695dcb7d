"""The Python kernels that stand in torch's dispatcher. Each takes a call, or passes it on unchanged.

Most operators are met below autograd, so torch builds its own graph and calls operators that we meet in turn. Those
that a block counts are met above it too, and there a taken call gets our gradient, which outlasts the block.
"""

import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ..compat import dispatcher
from ..compat.dispatcher import Kernel
from ..compat.eager import is_eager
from ..runtime import cpu
from . import running, sizes
from .blocks import blocks
from .functions import casts_to_float32
from .moves import DTYPES, Mover
from .running import Operands, Planned

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_GLOBALS = globals()
_LEAST_CPU_ROW = 32  # elements; on rows of 7 some gradients of the CPU path took twice torch's time
_REFUSALS = (ValueError, TypeError, IndexError, OverflowError)
_SCALAR_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


class _Thread(threading.local):
    busy = False  # with a call of ours, whose own copies must not come back to us


_thread = _Thread()


def kernel_for(mover: Mover, at_autograd: bool) -> Kernel:
    routes, pass_on = dispatcher.Routes(at_autograd), dispatcher.redispatch(mover.name)
    size, is_fast, copies = mover.size.of, mover.is_fast, mover.name == "copy_"

    def uncounted(keys: Any, *args: Any, **kwargs: Any) -> Any:
        device, onward, _ = routes[keys.raw_repr()]
        if copies and not isinstance(args[1], torch.Tensor):
            return _copy_number(pass_on, onward, *args)
        if device and not _thread.busy and not (is_fast and is_fast(*args, **kwargs)):
            nbytes = size(*args, **kwargs)
            large = nbytes >= blocks.limits.others[device] and not _is_cpu_path(sys._getframe().f_back)
            if large or (mover.size is sizes.BORDERS and _must_take(device, nbytes)):
                return _take(mover, args, kwargs, lambda: pass_on(onward, *args, **kwargs))[0]
        return pass_on(onward, *args, **kwargs)

    if mover.counted_as is None:
        return dispatcher.never_compiled(uncounted, nor_its_callees=True)
    name = mover.counted_as
    composite = name in ("pad", "tile", "repeat_interleave")  # we meet the operators that it is made of

    def decide(keys: Any, args: Arguments, kwargs: Keywords, caller: FrameType | None) -> Any:
        device, onward, to_torch = routes[keys.raw_repr()]
        if not (
            device
            and not _thread.busy
            and (at_autograd or args[0].is_inference() or torch.is_inference_mode_enabled())
            and dispatcher.is_eager_code(caller, name, _GLOBALS)
            and _is_counted(name, args, kwargs)
        ):
            return pass_on(onward, *args, **kwargs) if at_autograd or composite else uncounted(keys, *args, **kwargs)
        if _is_wanted(mover, device, args, kwargs):
            result, counts = _take(mover, args, kwargs, lambda: pass_on(to_torch, *args, **kwargs), at_autograd)
        else:
            result, counts = pass_on(to_torch, *args, **kwargs), True
        if counts:
            blocks.count_call(name)
        return result

    def counted(keys: Any, *args: Any, **kwargs: Any) -> Any:
        return decide(keys, args, kwargs, None if dispatcher.compiler_callback() else sys._getframe().f_back)

    dispatcher.never_compiled(decide, nor_its_callees=True)
    return dispatcher.never_compiled(counted, nor_its_callees=False)


def counter_for(name: str) -> Callable[[], None]:
    """What the gate calls after a small call whose arguments it has found usual."""

    def count() -> None:
        if dispatcher.compiler_callback() or _thread.busy or not dispatcher.is_torch_function_enabled():
            return
        if dispatcher.is_eager_code(sys._getframe().f_back, name, _GLOBALS):
            blocks.count_call(name)

    return dispatcher.never_compiled(count, nor_its_callees=False)


def _is_cpu_path(caller: FrameType | None) -> bool:
    """Whether the copy is a part of one of the library's own calls."""
    while caller is not None and caller.f_code.co_name == "__torch_function__":
        caller = caller.f_back
    return caller is not None and caller.f_globals.get("__name__", "").startswith(cpu.__name__)


def _copy_number(copy: Kernel, keys: Any, out: torch.Tensor, number: Any, non_blocking: bool = False) -> Any:
    """torch keeps the 2 of `x * 2` in a tensor, and hands that to a Python kernel as a number."""
    if type(number) not in _SCALAR_DTYPES:  # a symbolic one
        return out.fill_(number)
    dtype = torch.uint64 if type(number) is int and number >= 2**63 else _SCALAR_DTYPES[type(number)]
    with dispatcher.without_torch_function():
        source = torch.scalar_tensor(number, dtype=dtype, device="cpu")
    return copy(keys, out, source, non_blocking)


def _is_counted(name: str, args: Arguments, kwargs: Keywords) -> bool:
    """Whether a call that torch accepts is one whose gradient we can stand in for. Its size plays no part."""
    tensor = args[0]
    if not is_eager(tensor) or tensor.dtype not in DTYPES:
        return False
    if name == "pad":
        if len(args) < 3 or args[2] == "constant":
            return True
        whole = min(args[1], default=0) >= 0 and tensor.dtype != torch.bool and tensor.numel() > 0
        return whole and (args[2] == "circular" or not _may_be_recomputed(tensor))
    if name == "repeat_interleave":
        return not isinstance(args[1], torch.Tensor) or (is_eager(args[1]) and not _may_be_recomputed(tensor))
    out = tensor if name[-1] == "_" else kwargs.get("out")
    if out is None:
        return True
    needs_gradient = torch.is_grad_enabled() and (tensor.requires_grad or out.requires_grad)
    writable = not out.is_inference() or torch.is_inference_mode_enabled()
    return not needs_gradient and writable and is_eager(out) and out.shape == tensor.shape


def _may_be_recomputed(tensor: torch.Tensor) -> bool:
    """For an operator of which torch saves a tensor and we do not.

    A checkpoint pairs saved tensors by position with those of a second run, which may come after the block.
    """
    return tensor.requires_grad and dispatcher.saves_through_hooks()


def _is_wanted(mover: Mover, device: str, args: Arguments, kwargs: Keywords) -> bool:
    """For a counted call."""
    limits, nbytes = blocks.limits, mover.size.of(*args, **kwargs)
    if mover.name == "pad":
        tensor, pad, mode = *args[:2], args[2] if len(args) > 2 else "constant"
        if not any(pad) or casts_to_float32(tensor, pad, mode):
            return False
        borders = mode in ("reflect", "replicate") and tensor.requires_grad and torch.is_grad_enabled()
        if borders and _must_take(device, nbytes):
            return True
    if nbytes >= limits.others[device]:
        return True
    return nbytes >= limits.counted[device] and (blocks.recordings > 0 or _suits_the_cpu(mover, args[0]))


def _suits_the_cpu(mover: Mover, tensor: torch.Tensor) -> bool:
    """Whether the CPU path reliably beats torch: a new result of a known size, from long, dense rows."""
    is_new = not mover.name.endswith(("_", ".out", ".self_Tensor"))
    return is_new and tensor.ndim > 0 and tensor.shape[-1] >= _LEAST_CPU_ROW and tensor.is_contiguous()


def _must_take(device: str, nbytes: int) -> bool:
    """On a GPU torch sums the gradients of borders with atomics, which deterministic mode refuses."""
    return (
        device == "cuda" and nbytes > 0 and blocks.limits.are_default and torch.are_deterministic_algorithms_enabled()
    )


def _take(
    mover: Mover, args: Arguments, kwargs: Keywords, by_torch: Callable[[], Any], at_autograd: bool = False
) -> tuple[Any, bool]:
    """The call's result, and whether a block may count the call."""
    name, _thread.busy = mover.name.partition(".")[0], True
    try:
        try:
            with dispatcher.without_torch_function(), dispatcher.as_a_kernel():
                sources, out = operands = mover.operands(*args, **kwargs)
                planned = _planned(mover, args, kwargs, operands)
                if planned and not planned.torch_is_faster:
                    if at_autograd and out is None and args[0].requires_grad and torch.is_grad_enabled():
                        rule = functools.partial(_gradient, planned, mover.name, args[1:], kwargs)
                        result = running.run_with_gradient(planned.plan, args[0], rule)
                    else:
                        result = running.run(planned.plan, sources, out)
                    if at_autograd and out is not None:  # below autograd, torch does this
                        torch.autograd.graph.increment_version(out)
                    blocks.count_move(name)
                    return result, True
        except Exception as error:
            failure = error.with_traceback(None)  # its frames may hold the memory that torch is about to need
        else:
            _thread.busy = planned is not None  # of a call that we refuse, the copies may still be worth taking
            return by_torch(), planned is None
        return _after_failure(name, failure, by_torch), False
    finally:
        _thread.busy = False


def _planned(mover: Mover, args: Arguments, kwargs: Keywords, operands: Operands) -> Planned | None:
    if dispatcher.have_names(*operands):
        return None
    try:
        return running.plan_of(mover.name, args, kwargs, operands, mover.request)
    except _REFUSALS:
        return None


def _after_failure(name: str, error: Exception, by_torch: Callable[[], Any]) -> Any:
    """If torch fails too, the call was at fault and not our kernels."""
    result = by_torch()
    if not isinstance(error, (torch.OutOfMemoryError, MemoryError)) and "allocate memory" not in str(error):
        blocks.give_up(name, error)
    return result


def _gradient(planned: Planned, operator: str, args: Arguments, kwargs: Keywords, upstream: torch.Tensor) -> Any:
    """Ours, or by torch's own formula where the kernels cannot read the upstream gradient or do not work."""
    if upstream.layout is torch.strided and not is_eager(upstream):
        return running.gradient_of(planned, upstream)

    def by_torch() -> torch.Tensor:
        with torch.enable_grad():
            tensor = planned.plan.sources[0].allocate(upstream.device).requires_grad_()
            result = dispatcher.operator_named(operator)(tensor, *args, **kwargs)
        return torch.autograd.grad(result, tensor, upstream, create_graph=torch.is_grad_enabled())[0]

    name, was_busy, _thread.busy = f"{operator.partition('.')[0]}_backward", _thread.busy, True
    try:
        if upstream.layout is not torch.strided or blocks.failed:
            return by_torch()
        try:
            result = running.gradient_of(planned, upstream)
        except Exception as error:
            failure = error.with_traceback(None)
        else:
            blocks.count_move(name)
            return result
        return _after_failure(name, failure, by_torch)
    finally:
        _thread.busy = was_busy
