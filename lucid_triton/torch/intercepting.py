"""The Python kernels that stand in torch's dispatcher. Each takes a call, or passes it on unchanged.

Most operators are met below autograd, so torch builds its own graph and calls operators that we meet in turn. Pads,
repetitions and triangles are met above it too, because torch makes several operators of most of them or of their
gradients. There a taken call gets our gradient, which outlasts the block.
"""

from typing import Any

import torch

from ..aten import Operator, sizes
from ..base.own_calls import thread
from ..compat import dispatcher
from ..compat.dispatcher import Kernel
from ..compat.eager import is_eager
from ..compat.frames import never_compiled
from ..maps.layouts import is_channels_last
from .blocks import blocks
from .running import Arguments, Keywords
from .taking import take

_SCALAR_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def kernel_for(mover: Operator, at_autograd: bool) -> Kernel:
    routes, pass_on = dispatcher.Routes(at_autograd), dispatcher.redispatch(mover.name)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        device, onward = routes[keys.raw_repr()]
        if mover.name == "copy_" and not isinstance(args[1], torch.Tensor):
            return _copy_number(pass_on, onward, *args)
        if device and not thread.busy:
            with dispatcher.without_torch_function():  # a subclass or a mode must not see our questions
                wanted = _is_wanted(mover, device, args, kwargs) and (
                    not at_autograd or _fits_our_gradient(mover, args)
                )
            if wanted:
                return take(mover, args, kwargs, lambda: pass_on(onward, *args, **kwargs), at_autograd)
        return pass_on(onward, *args, **kwargs)

    return never_compiled(kernel)


def _copy_number(copy: Kernel, keys: Any, out: torch.Tensor, number: Any, non_blocking: bool = False) -> Any:
    """torch keeps the 2 of `x * 2` in a tensor, and hands that to a Python kernel as a number."""
    with dispatcher.without_torch_function():
        if type(number) not in _SCALAR_DTYPES:  # a symbolic one
            return out.fill_(number)
        dtype = torch.uint64 if type(number) is int and number >= 2**63 else _SCALAR_DTYPES[type(number)]
        source = torch.scalar_tensor(number, dtype=dtype, device="cpu")
    return copy(keys, out, source, non_blocking)


def _is_wanted(mover: Operator, device: str, args: Arguments, kwargs: Keywords) -> bool:
    if _pads_borders(mover, args) and mover.widens(*args[:3]):  # autocast acts on the operator inside `pad`
        return False
    nbytes = mover.size.of(*args, **kwargs)
    if nbytes >= blocks.min_bytes(mover, device):
        return not (mover.is_fast and mover.is_fast(*args, **kwargs))
    # On a GPU torch sums the gradients of borders with atomics, which deterministic mode refuses.
    sums_borders = mover.size is sizes.BORDERS or (_pads_borders(mover, args) and args[0].requires_grad)
    is_refused = sums_borders and device == "cuda" and torch.are_deterministic_algorithms_enabled()
    return is_refused and nbytes > 0 and blocks.limits.are_default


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
