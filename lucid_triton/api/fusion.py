"""Whole chains of ops as one map, and so one kernel each way."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..engine.calls import Op
from ..maps import IndexMap
from .dispatch import call
from .tensor import Tensor
from .tracer import TorchTracer, Tracer


def fuse(fn: Callable[[Any], Any]) -> Callable[..., Any]:
    """Run a chain of this library's ops, and `transpose`, in one launch with no intermediate tensor.

    >>> @fuse
    ... def pad_then_roll(x):
    ...     return x.pad((0, 1), value=9).roll(1)
    >>> pad_then_roll([1, 2, 3]).tolist()
    [9, 1, 2, 3]

    `fn` takes one tensor. It is traced once for each shape, dtype and device, so it may read those, and must not
    depend on anything else that changes. The result also takes `out=`.
    """
    if not callable(fn):
        raise TypeError(f"fuse takes a function of one tensor, not {fn!r}")
    return Fused(fn)


class Fused:
    """What `fuse` returns. It is not bound as a method, so in a class it acts like a static one."""

    __name__: str

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self.__name__ = type(fn).__name__
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._ops: dict[tuple[type, torch.dtype, torch.device], Op] = {}

    def __call__(self, a: Any, /, *more: Any, out: Any = None, **named: Any) -> Any:
        if more or named:
            raise TypeError(f"fuse({self.__name__}) takes one tensor; bind other arguments first, as partial does")
        if not isinstance(a, (torch.Tensor, Tensor, Tracer)):
            a = Tensor(a)
        signature = type(a), a.dtype, a.device
        if torch.compiler.is_compiling():  # which keeps no plans, and would guard on `_ops`
            return call(_as_op(self._fn, *signature), a, (), out)
        op = self._ops.get(signature) or self._ops.setdefault(signature, _as_op(self._fn, *signature))
        return call(op, a, (), out)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """As a decorator it has taken its function's name, and goes by that."""
        name = getattr(self, "__qualname__", "")
        holder = functools.reduce(
            lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if holder is self else (Fused, (self._fn,))


def _as_op(fn: Callable[[Any], Any], kind: type, dtype: torch.dtype, device: torch.device) -> Op:
    stand_in = TorchTracer if issubclass(kind, (torch.Tensor, TorchTracer)) else Tracer

    def op(index_map: IndexMap) -> IndexMap:
        result = fn(stand_in(index_map, dtype, device))
        if not isinstance(result, Tracer) or result.index_map.input_shape != index_map.input_shape:
            found = "an unrelated one" if isinstance(result, (torch.Tensor, Tensor, Tracer)) else type(result).__name__
            raise TypeError(f"the function must return one tensor made from its argument, not {found}")
        return result.index_map

    op.__name__ = f"fuse({getattr(fn, '__name__', type(fn).__name__)})"
    return op
