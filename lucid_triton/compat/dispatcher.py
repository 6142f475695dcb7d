"""What `accelerate` needs to put Python kernels into torch's dispatcher. Checked on torch 2.11 and 2.14.

Only `accelerate` imports this, when it first runs, so a torch that lacks one of these names breaks nothing else.
"""

import collections
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch._C import DispatchKey, DispatchKeySet, _profiler
from torch._C._dynamo.eval_frame import (  # type: ignore[attr-defined]
    _FrameAction,
    _FrameExecStrategy,
    get_eval_frame_callback,
    set_code_exec_strategy,
)

from .eager import without_torch_function as without_torch_function

Kernel = Callable[..., Any]  # takes the call's dispatch keys, then the operator's arguments

AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA")
# The last stop before a device's own kernel. Every call has this key and few operators use it, so a kernel here
# displaces nobody's, and a call that it passes on reaches whatever other libraries have registered for the device.
BELOW_AUTOGRAD = "BackendSelect"

is_torch_function_enabled = torch._C._is_torch_function_enabled  # not inside a subclass's override
compiler_callback = get_eval_frame_callback
as_a_kernel = torch._C._AutoDispatchBelowADInplaceOrView  # inside, torch's ops leave version counters alone

_after = torch._C._dispatch_keyset_full_after
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_gather_traceback, _symbolize = _profiler.gather_traceback, _profiler.symbolize_tracebacks
_keys_from_bits = DispatchKeySet.from_raw_repr  # type: ignore[attr-defined]
_has_names = getattr(torch.Tensor, "has_names", None)
_DEVICES = {DispatchKeySet(getattr(DispatchKey, name.upper())).raw_repr(): name for name in ("cpu", "cuda")}
_MACHINERY = {torch._ops.__file__, torch.autograd.graph.__file__}

# Another thread may have entered a kernel and be waiting for the interpreter lock when the kernel is removed, and
# torch would free it under that thread. These handles outlive such a wait: a block takes over a millisecond.
_removed: collections.deque[list[object]] = collections.deque(maxlen=256)


class DispatchRoute(NamedTuple):
    """What follows from the dispatch keys of a call."""

    device: str | None  # "cpu" or "cuda" if the tensors are dense and there, and nothing below intercepts them
    onward: DispatchKeySet  # the keys that pass the call on
    to_torch: DispatchKeySet  # the same, past our kernel below autograd too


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
        self[bits] = route = DispatchRoute(device, onward, onward.remove(DispatchKey.BackendSelect))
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

    def __init__(self, kernels: dict[tuple[str, str], Kernel]) -> None:
        self._library, self._places = torch.library.Library("aten", "IMPL"), list(kernels)
        self._destroy = self._library._destroy
        for (name, key), kernel in kernels.items():
            self._library.impl(name, kernel, key, with_keyset=True)

    def remove(self) -> None:
        _removed.append([torch.library.get_kernel(f"aten::{name}", key) for name, key in self._places])
        self._destroy()
        for name, key in self._places:  # the compiler's dispatcher, in Python, remembers which keys have kernels
            operator_named(name)._uncache_dispatch(getattr(DispatchKey, key))


def never_compiled(function: Kernel, *, nor_its_callees: bool) -> Kernel:
    """Keeps `torch.compile` off a function that a frame which it gave up on may come to run."""
    inside = _FrameAction.SKIP if nor_its_callees else _FrameAction.DEFAULT
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, inside))
    return function


def is_eager_code(frame: FrameType | None, name: str, own_globals: dict[str, Any]) -> bool:
    """Whether this frame, the innermost when `name` was called, is a model's: not a graph's, autograd's or our own."""
    if frame is None or frame.f_globals is own_globals:
        return False
    code = frame.f_code
    if code.co_filename in _MACHINERY or code.co_filename.startswith("<eval_with_key>"):
        return False
    return name in code.co_names or not _symbolize([_gather_traceback(False, True, False)])[0]  # TorchScript's frames


def saves_through_hooks() -> bool:
    return _saved_tensor_hooks(True) is not None


def have_names(sources: Sequence[torch.Tensor], out: torch.Tensor | None) -> bool:
    """Named axes, which torch 2.11 still has, are carried along by each kernel itself."""
    return _has_names is not None and (any(map(_has_names, sources)) or (out is not None and _has_names(out)))
