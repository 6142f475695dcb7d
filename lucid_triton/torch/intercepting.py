"""The Python kernels that stand in torch's dispatcher. Each takes a call, or passes it on unchanged.

Most operators are met below autograd, so torch builds its own graph and calls operators that we meet in turn. Pads,
repetitions and triangles are met above it too, because torch makes several operators of most of them or of their
gradients. There a taken call gets our gradient, which outlasts the block.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..aten import Operator, sizes
from ..base.own_calls import thread
from ..compat import dispatcher
from ..compat.dispatcher import Kernel
from ..compat.eager import is_eager
from ..compat.frames import never_compiled
from ..maps.layouts import is_channels_last
from . import defaults
from .blocks import CLOSED, Policy, blocks
from .running import Arguments
from .skipping import gradient_name
from .taking import take
from .warm import warm

_SCALAR_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def kernel_for(mover: Operator, at_autograd: bool) -> Kernel:
    routes, pass_on = dispatcher.Routes(at_autograd), dispatcher.redispatch(mover.name)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        device, onward = routes[keys.raw_repr()]
        if mover.name == "copy_" and not isinstance(args[1], torch.Tensor):
            return _copy_number(pass_on, onward, *args)
        policy = blocks.policy
        if not device or thread.busy or policy is CLOSED:
            return pass_on(onward, *args, **kwargs)

        def by_torch() -> Any:
            return pass_on(onward, *args, **kwargs)

        if mover.name in policy.skipped:
            return _left_whole(by_torch)
        with dispatcher.without_torch_function():  # a subclass or a mode must not see our questions
            nbytes = mover.size.of(*args, **kwargs)
            is_needed = _only_we_can_run(policy, mover, device, args, nbytes)
            is_small = not is_needed and policy.is_small(mover, nbytes)
            if (
                not (is_needed or _is_large_enough(policy, mover, device, args, nbytes, is_small))
                or (_pads_borders(mover, args) and mover.widens(*args[:3]))  # autocast acts inside `pad`
                or (at_autograd and _needs_torchs_gradient(policy, mover, args, is_small))
            ):
                wanted = False
                warm.leave()
            else:
                wanted = not at_autograd or _fits_our_gradient(mover, args)
        if not wanted:
            return by_torch()
        return take(mover, args, kwargs, by_torch, at_autograd, waits=is_small and policy.waits, is_needed=is_needed)

    return never_compiled(kernel)


def _copy_number(copy: Kernel, keys: Any, out: torch.Tensor, number: Any, non_blocking: bool = False) -> Any:
    """torch keeps the 2 of `x * 2` in a tensor, and hands that to a Python kernel as a number."""
    with dispatcher.without_torch_function():
        if type(number) not in _SCALAR_DTYPES:  # a symbolic one
            return out.fill_(number)
        dtype = torch.uint64 if type(number) is int and number >= 2**63 else _SCALAR_DTYPES[type(number)]
        source = torch.scalar_tensor(number, dtype=dtype, device="cpu")
    return copy(keys, out, source, non_blocking)


def _left_whole(by_torch: Callable[[], Any]) -> Any:
    thread.busy = True
    try:
        return by_torch()
    finally:
        thread.busy = False


def _only_we_can_run(policy: Policy, mover: Operator, device: str, args: Arguments, nbytes: int) -> bool:
    """On a GPU torch sums the gradients of borders with atomics, which deterministic mode refuses."""
    sums_borders = mover.size is sizes.BORDERS or (_pads_borders(mover, args) and args[0].requires_grad)
    is_refused = sums_borders and device == "cuda" and torch.are_deterministic_algorithms_enabled()
    return is_refused and nbytes >= (1 if policy.limits.are_default else policy.min_bytes(mover, device))


def _is_large_enough(
    policy: Policy, mover: Operator, device: str, args: Arguments, nbytes: int, is_small: bool
) -> bool:
    least = defaults.default_min_bytes(mover.kind, args) if is_small else 0
    return nbytes >= max(least, policy.min_bytes(mover, device))


def _needs_torchs_gradient(policy: Policy, mover: Operator, args: Arguments, is_small: bool) -> bool:
    """Ours costs the host a trip to Python each way, and may sum. The call is met again below autograd."""
    has_gradient = args[0].requires_grad and torch.is_grad_enabled()
    return has_gradient and (is_small or gradient_name(mover.name) in policy.skipped)


def _pads_borders(mover: Operator, args: Arguments) -> bool:
    return mover.name == "pad" and len(args) > 2 and args[2] in ("reflect", "replicate")


def _fits_our_gradient(mover: Operator, args: Arguments) -> bool:
    """If not, torch builds its graph, and we meet the call or its parts again below autograd."""
    tensors = [argument for argument in args if isinstance(argument, torch.Tensor)]
    if not all(map(is_eager, tensors)):
        return False
    tensor = tensors[0]
    if not tensor.requires_grad:
        return True
    if mover.kind == "repeat" and len(tensors) == 1:
        return mover.size.of(*args) > tensor.nbytes  # or torch's gradient is a view, which costs nothing
    pads_borders = _pads_borders(mover, args)
    if pads_borders and tensor.is_cpu and is_channels_last(tensor.shape, tensor.stride()):
        return False  # torch's gradient has the input's format
    # A checkpoint pairs saved tensors by position with those of a second run, which may come after the block.
    only_torch_saves = pads_borders or len(tensors) > 1
    return not (only_torch_saves and dispatcher.saves_through_hooks())
