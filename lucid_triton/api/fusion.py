"""Whole chains of ops as one map, and so one kernel each way."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..maps import IndexMap
from .dispatch import Op, call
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
    ops: dict[tuple[type, torch.dtype, torch.device], Op] = {}

    @functools.wraps(fn, updated=())
    def fused(a: Any, /, *, out: Any = None) -> Any:
        if not isinstance(a, (torch.Tensor, Tensor, Tracer)):
            a = Tensor(a)
        signature = type(a), a.dtype, a.device
        if torch.compiler.is_compiling():  # which keeps no plans, and would guard on `ops`
            return call(_as_op(fn, *signature), a, (), out)
        return call(ops.get(signature) or ops.setdefault(signature, _as_op(fn, *signature)), a, (), out)

    return fused


def _as_op(fn: Callable[[Any], Any], kind: type, dtype: torch.dtype, device: torch.device) -> Op:
    stand_in = TorchTracer if issubclass(kind, (torch.Tensor, TorchTracer)) else Tracer

    def op(index_map: IndexMap) -> IndexMap:
        result = fn(stand_in(index_map, dtype, device))
        if not isinstance(result, Tracer) or result.index_map.input_shape != index_map.input_shape:
            raise TypeError(f"the function must return one tensor made from its argument, not {type(result).__name__}")
        return result.index_map

    op.__name__ = f"fuse({getattr(fn, '__name__', type(fn).__name__)})"
    return op
