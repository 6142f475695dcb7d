"""What the stand-ins of `fuse` need from inside torch. Checked on torch 2.11 and 2.16."""

import ctypes
from collections.abc import Iterable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.nn.modules import module as all_modules
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .dynamo import is_in_autograd_function

# The types whose ops mean what torch's own do. torch traces with the last two.
TORCHS_OWN = (torch.Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
NO_GRAD, GRAD, INFERENCE, FUNCTION_WITH_GRAD, FUNCTION = range(5)  # the first two equal `torch.is_grad_enabled()`

_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))
has_forward_grad, _is_compiling = torch._C._is_fwd_grad_enabled, torch.compiler.is_dynamo_compiling
has_function_modes, _is_any_autocast_on = torch._C._is_torch_function_mode_enabled, torch._C._is_any_autocast_enabled
function_modes, dispatch_modes = torch.overrides._get_current_function_mode_stack, _get_current_dispatch_mode_stack
_count_dispatch_modes = torch._C._len_torch_dispatch_stack


def has_modes() -> bool:
    return has_function_modes() or _count_dispatch_modes() > 0


def autocast_state() -> tuple[bool, ...]:
    """Equal whenever autocast treats moves alike."""
    return (torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")) if _is_any_autocast_on() else ()


def autograd_mode() -> int:
    """Outside inference mode, only the `forward` of an `autograd.Function` runs with forward gradients off."""
    if _is_compiling():
        return FUNCTION if is_in_autograd_function() else GRAD if torch.is_grad_enabled() else NO_GRAD
    if has_forward_grad():
        return GRAD if torch.is_grad_enabled() else NO_GRAD
    if torch.is_inference_mode_enabled():
        return INFERENCE
    return FUNCTION_WITH_GRAD if torch.is_grad_enabled() else FUNCTION


def has_tangents() -> bool:
    """Whether forward-mode gradients are being computed."""
    return forward_ad._current_level >= 0


def has_backward_hooks(modules: Iterable[torch.nn.Module | None]) -> bool:
    """On any of these, or on a module inside one."""
    for each in modules:
        if each is not None and (
            each._backward_hooks or each._backward_pre_hooks or has_backward_hooks(each._modules.values())
        ):
            return True
    return False


def forward_hooks(module: torch.nn.Module) -> list[Any]:
    """Those that run before and after its `forward`, with those that all modules have."""
    own = module._forward_pre_hooks, module._forward_hooks
    shared = all_modules._global_forward_pre_hooks, all_modules._global_forward_hooks
    return [hook for hooks in (*own, *shared) if hooks for hook in hooks.values()]


def only_runs_forward(module: torch.nn.Module) -> bool:
    """Whether calling it is no more than calling its `forward`."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module._compiled_call_impl
        or all_modules._has_any_global_hook()
    )


def layer_names(module: torch.nn.Module) -> tuple[str, ...]:
    """In order. Unlike `named_children`, it lists a layer each time that the module holds it."""
    return tuple(module._modules)


def submodule(module: torch.nn.Module, name: str) -> torch.nn.Module | None:
    """None too if its class looks attributes up in a way of its own."""
    return module._modules.get(name) if type(module).__getattr__ is torch.nn.Module.__getattr__ else None


def inner_modules(module: torch.nn.Module) -> Iterable[torch.nn.Module | None]:
    """`children`, at a tenth of the cost."""
    return module._modules.values()


def counts_changes(tensor: torch.Tensor) -> bool:
    """Whether `version` shows a change in place. An inference tensor has no count, and the compiler reads none."""
    return not (_is_compiling() or tensor.is_inference())


def version(tensor: torch.Tensor) -> int:
    return 0 if _is_compiling() or tensor.is_inference() else tensor._version


def signatures(tensors: list[torch.Tensor]) -> tuple[list[Any], list[int], bool]:
    """The autograd mode and all of eager tensors but their sizes; their versions; and whether any has attributes."""
    facts: list[Any] = [torch.is_grad_enabled() if has_forward_grad() else autograd_mode()]
    versions, has_attributes = [], False
    for tensor in tensors:
        facts += tensor.dtype, tensor.device, tensor.ndim, tensor.requires_grad, tensor.is_nested
        versions.append(0 if tensor.is_inference() else tensor._version)
        if tensor.__dict__:
            has_attributes = True
    return facts, versions, has_attributes


def have_changed(tensors: list[torch.Tensor], versions: list[int]) -> bool:
    for place, tensor in enumerate(tensors):  # noqa: SIM110  (a generator would double the cost)
        if not tensor.is_inference() and tensor._version != versions[place]:
            return True
    return False


def without_memory(kind: Any) -> Any:
    """An instance of a subclass of `torch.Tensor`, whose every operator goes to its `__torch_dispatch__`.

    To torch's C++ it is one integer, so it is taken wherever a tensor or a size is. Its dtype is one that models do
    not convert to, so `torch.as_tensor` does not mistake it for what was asked for.

    The garbage collector does not list it, since tools that look for every live tensor there would try to read it. So
    its owner has to break any cycle that it is in.
    """
    tensor = torch.Tensor._make_wrapper_subclass(kind, (), dtype=torch.uint16, device=torch.device("meta"))
    _untrack(tensor)
    return tensor
