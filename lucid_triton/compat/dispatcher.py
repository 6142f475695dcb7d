"""What `accelerate` needs to put Python kernels into torch's dispatcher. Checked on torch 2.11 and 2.16.

Only `accelerate` imports this, when it first runs, so a torch that lacks one of these names breaks nothing else.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C import DispatchKey, DispatchKeySet

from .eager import without_torch_function as without_torch_function

Kernel = Callable[..., Any]  # takes the call's dispatch keys, then the operator's arguments
Function = TypeVar("Function", bound=type[torch.autograd.Function])

AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA")
# The last stop before a device's own kernel. Every call has this key and few operators use it, so a kernel here
# displaces nobody's, and a call that it passes on reaches whatever other libraries have registered for the device.
BELOW_AUTOGRAD = "BackendSelect"

is_lazy_clone = torch._C._is_cow_tensor  # type: ignore[attr-defined]
as_a_kernel = torch._C._AutoDispatchBelowADInplaceOrView  # inside, torch's ops leave version counters alone

_after = torch._C._dispatch_keyset_full_after
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_keys_from_bits = DispatchKeySet.from_raw_repr  # type: ignore[attr-defined]
_has_names = getattr(torch.Tensor, "has_names", None)
_DEVICES = {DispatchKeySet(getattr(DispatchKey, name.upper())).raw_repr(): name for name in ("cpu", "cuda")}

# Another thread may have entered a kernel and be waiting for the interpreter lock when the kernel is removed, and
# torch would free it under that thread. These handles outlive such a wait: a block takes over a millisecond.
_removed: collections.deque[list[object]] = collections.deque(maxlen=256)


class DispatchRoute(NamedTuple):
    """What follows from the dispatch keys of a call."""

    device: str | None  # "cpu" or "cuda" if the tensors are dense and there, and nothing below intercepts them
    onward: DispatchKeySet  # the keys that pass the call on


class Routes(dict[int, DispatchRoute]):
    """By the `raw_repr` of the keys that reach a kernel of ours."""

    def __init__(self, at_autograd: bool) -> None:
        self.at_autograd = at_autograd

    def __missing__(self, bits: int) -> DispatchRoute:
        below = _keys_from_bits(bits) & _after(
            DispatchKey.AutogradOther if self.at_autograd else DispatchKey.BackendSelect
        )
        device = _DEVICES.get(below.remove(DispatchKey.ADInplaceOrView).remove(DispatchKey.BackendSelect).raw_repr())
        # This key has the same autograd kernel as the device's own, where ours now stands.
        onward = below.add(DispatchKey.AutogradOther) if self.at_autograd else below
        self[bits] = route = DispatchRoute(device, onward)
        return route


def operator_named(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def redispatch(name: str) -> Kernel:
    """Takes a route's keys. Unlike a kernel from `torch.library.get_kernel`, it releases the interpreter lock."""
    return operator_named(name)._handle.redispatch_boxed


def is_free(name: str, key: str) -> bool:
    """Whether no other library has a kernel here, which ours would displace."""
    return not _has_kernel(f"aten::{name}", key)


class Overrides:
    """Python kernels for ATen's operators, until `remove`."""

    def __init__(self) -> None:
        self._library = torch.library.Library("aten", "IMPL")
        self._places: list[tuple[str, str]] = []

    def add(self, name: str, keys: Sequence[str], kernel: Kernel) -> None:
        for key in keys:
            self._library.impl(name, kernel, key, with_keyset=True)
            self._places.append((name, key))

    def remove(self) -> None:
        _removed.append([torch.library.get_kernel(f"aten::{name}", key) for name, key in self._places])
        self._library._destroy()
        for name, key in self._places:  # the compiler's dispatcher, in Python, remembers which keys have kernels
            operator_named(name)._uncache_dispatch(getattr(DispatchKey, key))


def with_callable_node(function: Function) -> Function:
    """Makes `y.grad_fn(gradient)` work, as it does for torch's own nodes. The first input is the only tensor."""
    node_type: Any = function._backward_cls
    node_type.__call__ = lambda node, upstream: function.backward(node, upstream)[0]
    return function


def saves_through_hooks() -> bool:
    return _saved_tensor_hooks(True) is not None


def require_readable(tensors: Sequence[torch.Tensor]) -> None:
    """Asking a lazy clone for its address would copy it. Named axes, in torch 2.11, are each kernel's own work."""
    if any(map(is_lazy_clone, tensors)) or (_has_names is not None and any(map(_has_names, tensors))):
        raise ValueError("a tensor is a lazy clone, or has named axes")
