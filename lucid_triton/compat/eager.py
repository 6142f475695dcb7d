"""What an eager call needs from inside torch. Checked on torch 2.11 and 2.14."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad, profiler

Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]

ORDINARY = (torch.Tensor, torch.nn.Parameter)
_is_compiling = torch.compiler.is_dynamo_compiling  # other compilers trace with modes or with tensors of their own
_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_tracing = torch._C._is_tracing
_has_storage = torch._C._has_storage
_is_deterministic = torch._C._get_deterministic_algorithms

is_lazy_zeros = torch.Tensor._is_zerotensor
without_torch_function = torch._C.DisableTorchFunction
copy_each = torch._foreach_copy_


def is_unwatched(tensor: object) -> bool:
    """Whether this is a plain tensor, and nothing traces, batches or intercepts calls."""
    return (
        not _is_compiling()
        and type(tensor) in ORDINARY
        and not (_transforms_active() or _dispatch_modes() or _is_tracing() or forward_ad._current_level >= 0)
    )


def is_eager(tensor: object) -> bool:
    """Whether it also has memory of its own, so that it can skip torch's dispatcher. If not, `data_ptr` raises."""
    return is_unwatched(tensor) and _has_storage(tensor)  # type: ignore[arg-type]


def are_eager(tensors: Any) -> bool:
    """`is_eager` of each, of which there is at least one."""
    if not is_unwatched(tensors[0]):
        return False
    for tensor in tensors:  # noqa: SIM110  (a generator would double the cost)
        if type(tensor) not in ORDINARY or not _has_storage(tensor):
            return False
    return True


def unchecked_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its search for functorch's wrappers, which `is_eager` rules out."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def assert_on_device(flag: torch.Tensor, message: str) -> None:
    """Fails when the device gets there, if `flag` is false. The host does not wait."""
    torch._assert_async(flag, message)


def device_reader(read: Callable[[], int]) -> Callable[[], int]:
    """For `torch.cuda.current_device`, the same without its check that CUDA has started."""
    return torch._C._cuda_getDevice if read is torch.cuda.current_device else read


@functools.cache
def allocator(device: torch.device) -> Allocator:
    """`torch.empty_strided` on `device`, by the route that torch's compiled code takes, at a third of the cost.

    That route knows only the current GPU, hides from the profiler, and does not fill new memory in deterministic mode.
    """

    def public(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    direct = getattr(guards, f"_empty_strided_{device.type}", None) if device.type in ("cpu", "cuda") else None
    if direct is None:
        return public
    current: Any = torch._C._cuda_getDevice if device.type == "cuda" else None
    index = device.index

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        if _is_deterministic() or profiler._is_profiler_enabled or (current and current() != index):
            return public(shape, strides, dtype)
        return direct(shape, strides, dtype)

    return allocate
