"""`accelerate`. It swaps a few attributes of torch, which unlike a `TorchFunctionMode` costs other ops nothing."""

import functools
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import MethodDescriptorType, MethodType
from typing import Any

import torch
from torch.jit._builtins import _get_builtin_table
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from ..base import settings
from ..compat.eager import is_eager
from . import takeover

_TARGETS: tuple[tuple[Any, str, Callable[..., takeover.Result]], ...] = (
    (torch._C._nn, "pad", takeover.pad),  # what `F.pad` calls, under whichever name it was imported
    (torch, "tile", takeover.tile),
    (torch, "repeat_interleave", takeover.repeat_interleave),
    (torch, "triu", takeover.triu),
    (torch, "tril", takeover.tril),
    (torch.Tensor, "tile", takeover.tile_method),
    (torch.Tensor, "repeat", takeover.repeat),
    (torch.Tensor, "repeat_interleave", takeover.repeat_interleave),
    (torch.Tensor, "triu", takeover.triu),
    (torch.Tensor, "tril", takeover.tril),
    (torch.Tensor, "triu_", takeover.triu_),
    (torch.Tensor, "tril_", takeover.tril_),
)

eval_frame = torch._C._dynamo.eval_frame  # type: ignore[attr-defined]
_blocks: dict[int, Counter[str]] = {}  # the counts of each open block, by their id
_patches = ExitStack()
_lock = threading.RLock()
_failed: set[str] = set()  # names that stay with torch until the last block ends


@contextmanager
def accelerate() -> Iterator[Counter[str]]:
    """Run torch's `pad`, `tile`, `repeat`, `repeat_interleave`, `triu` and `tril` here. Gives the calls taken, by name.

    >>> with accelerate() as calls:
    ...     mask = torch.ones(4, 4).tril().repeat(2, 1, 1)
    >>> calls
    Counter({'tril': 1, 'repeat': 1})

    It holds for every thread, and nests. A call stays with torch under `torch.compile`, where a tuning table measured
    torch as faster, and wherever the result or the error could differ.
    """
    settings.backend(), settings.tuning_enabled()  # a bad setting would otherwise send every call to torch, unsaid
    calls: Counter[str] = Counter()
    with _lock:
        if not _blocks:
            for target in _TARGETS:
                _patches.enter_context(_patched(*target))
        _blocks[id(calls)] = calls
    try:
        yield calls
    finally:
        with _lock:
            del _blocks[id(calls)]
            if not _blocks:
                _patches.close()
                _failed.clear()


@contextmanager
def _patched(owner: Any, name: str, ours: Callable[..., takeover.Result]) -> Iterator[None]:
    original, inherited = getattr(owner, name), name not in vars(owner)
    stand_in = _stand_in(name, original, ours)
    scripted = _get_builtin_table()  # TorchScript knows torch's functions by their id
    scripted[id(stand_in)] = f"aten::{name}"
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        del scripted[id(stand_in)]
        if inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


class _StandIn:
    """Takes the place of one of torch's functions or methods.

    It equals the original, so tables keyed by function, as the compiler and tensor subclasses keep, find either by the
    other. One that is kept past the block just calls the original.
    """

    def __init__(self, name: str, original: Callable[..., Any], ours: Callable[..., takeover.Result]) -> None:
        functools.update_wrapper(self, original)
        self.name, self.original, self.ours = name, original, ours

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # The compiler may be tracing this call, waiting for the next frame after a graph break, or running its graph.
        compiled = (
            torch.compiler.is_dynamo_compiling()
            or eval_frame.get_eval_frame_callback() is not None
            or sys._getframe(1).f_code.co_filename.startswith("<eval_with_key>")
        )
        input = args[0] if args else kwargs.get("input")
        if not compiled and _blocks and self.name not in _failed and is_eager(input):
            result = self._try(input, args, kwargs)
            if result is not None:
                with _lock:
                    for calls in _blocks.values():
                        calls[self.name] += 1
                return result
        return self.original(*args, **kwargs)

    def _try(self, input: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> takeover.Result:
        if torch._C._is_torch_function_mode_enabled():
            if not all(type(mode) is DeviceContext for mode in _get_current_function_mode_stack()):
                return None  # the mode has a right to see this call
            with torch._C.DisableTorchFunction():
                return self._try(input, args, kwargs)
        if not (input.is_cuda or input.is_cpu) or input.dtype not in takeover.DTYPES:
            return None
        try:
            return self.ours(*args, **kwargs)
        except (ValueError, TypeError, IndexError, OverflowError, torch.OutOfMemoryError):
            return None  # nothing is written yet, and torch has its own answer or error
        except Exception as error:  # no Triton, say, or no C compiler: too slow to find out again on every call
            _failed.add(self.name)
            warnings.warn(f"lucid_triton.torch.accelerate leaves {self.name} to torch: {error}", stacklevel=3)
            return None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(self.original, "__get__")
        return MethodType(self, instance) if binds else self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The compiler lists `Tensor`'s methods once, by their type, and may do so inside a block."""
        return MethodDescriptorType if isinstance(self.original, MethodDescriptorType) else _StandIn

    def __eq__(self, other: object) -> bool:
        return self.original == (other.original if type(other) is _StandIn else other)

    def __hash__(self) -> int:
        return hash(self.original)

    def __reduce__(self) -> Any:
        return self.original.__reduce__()


# Compiled code is guarded on the identity of what it calls, so every block gets the same objects.
_stand_in = functools.cache(_StandIn)

# Called from a frame that the compiler gave up on, these would each be compiled as a frame of their own.
for _method in (_StandIn.__call__, _StandIn.__get__):
    _skip = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT)
    eval_frame.set_code_exec_strategy(_method.__code__, _skip)
