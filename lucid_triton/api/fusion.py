"""Whole functions that only move data as one map, and so one kernel each way."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, overload

import torch
from numpy.typing import ArrayLike

from ..base.caches import Cache
from ..base.dtypes import name_of
from ..compat.eager import are_eager
from ..maps import IndexMap
from .chains import Chain
from .conversion import plain
from .dispatch import call, call_listed
from .errors import explained, require_dense
from .tensor import Tensor
from .tracer import TorchTracer, Trace, Tracer

# What a function may read of its inputs, beyond the signature for which it is always traced.
_FACTS: dict[str, Callable[[torch.Tensor], Any]] = {
    "shape": torch.Tensor.size,
    "strides": torch.Tensor.stride,
    "autocast": lambda tensor: torch.is_autocast_enabled(tensor.device.type),
}
_TORCH, _is_compiling = torch.Tensor, torch.compiler.is_dynamo_compiling
_MOST_TRACES = 1024  # of one function

_chains: Cache[Chain] = Cache(4096)  # functions that do the same share a chain, and so its plans


def fuse(fn: Callable[..., Any]) -> "Fused":
    """Run a function that only moves data in one launch each way, with no intermediate tensor.

    >>> import torch
    >>> causal = fuse(lambda cache, x: torch.nn.functional.pad(torch.cat([cache, x[:, 1:]], 1), (1, 0)))
    >>> causal(torch.tensor([[1, 2]]), torch.tensor([[3, 4, 5]])).tolist()
    [[0, 1, 2, 4, 5]]

    `fn` takes one or more tensors and returns one. It may use this library's ops, and torch's views, pads, repeats,
    joins and casts. It is traced, and may depend on nothing that changes but its inputs' shapes, strides, dtypes and
    devices. The result also takes `out=`.
    """
    if not callable(fn):
        raise TypeError(f"fuse takes a function of tensors, not {fn!r}")
    return Fused(fn)


class Fused:
    """What `fuse` returns. It is not bound as a method, so in a class it acts like a static one."""

    __name__: str

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.__name__ = type(fn).__name__
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._traced: Cache[tuple[Chain, Any]] = Cache(_MOST_TRACES)
        self._direct: dict[tuple[Any, ...], Chain] = {}  # of one torch tensor, and needing nothing but `call`
        self._facts: tuple[str, ...] = ()  # all that any trace has read

    @overload
    def __call__(self, a: torch.Tensor, /, *more: Any, out: Any = None) -> torch.Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, a: Tensor | ArrayLike, /, *more: Any, out: Any = None) -> Tensor: ...
    def __call__(self, a: Any, /, *more: Any, out: Any = None, **named: Any) -> Any:
        if type(a) is _TORCH and not (more or named or _is_compiling()):
            chain = self._direct.get((a.dtype, a.device, a.ndim))
            if chain:
                return call(chain, a, (), out)
        return self._call((a, *more), out, named)

    def _call(self, given: tuple[Any, ...], out: Any, named: dict[str, Any]) -> Any:
        tensors = given
        eager = not named and are_eager(given)
        if not eager:
            given = self._checked(given, named)
            if any([isinstance(each, Tracer) for each in given]):  # noqa: C419  (torch's compiler traces this)
                return self._inlined(given, out)
            tensors = tuple([each._torch if isinstance(each, Tensor) else each for each in given])
        if eager or are_eager(tensors):
            chain, integers = self._traced.get(self._key(given, tensors)) or self._remembered(given, tensors)
            strided = chain.has_view and not all(map(torch.Tensor.is_contiguous, tensors))
            strides = [tensors[number].stride() for number in chain.used] if strided else None
            arguments: tuple[Any, ...] = (strides, integers) if strided or integers else ()
        else:  # sizes may be symbolic, and strides are not those that the tensors will have
            chain, arguments = self._trace(given, tensors)[0], (False,)
        if chain.detached:
            tensors = tuple([each.detach() if i in chain.detached else each for i, each in enumerate(tensors)])
        if chain.joins:
            result = call_listed(chain, [tensors[number] for number in chain.used], arguments, out)
        else:
            result = call(chain, tensors[chain.used[0]], arguments, out)
        return Tensor.wrap(result) if isinstance(given[0], Tensor) and not isinstance(result, Tensor) else result

    def _checked(self, given: Sequence[Any], named: dict[str, Any]) -> tuple[Any, ...]:
        others = [each for each in given[1:] if not isinstance(each, (list, tuple)) and not getattr(each, "ndim", 0)]
        if named or not all([isinstance(each, (torch.Tensor, Tensor, Tracer)) for each in others]):  # noqa: C419
            raise TypeError(
                f"fuse({self.__name__}) takes one tensor or several, by position; "
                "bind other arguments first, as partial does"
            )
        return tuple([each if isinstance(each, (torch.Tensor, Tensor, Tracer)) else Tensor(each) for each in given])

    def _inlined(self, given: Sequence[Any], out: Any) -> Any:
        if out is not None:
            raise TypeError(f"{self.__name__}: out= cannot be used in a fused function, which keeps no intermediates")
        result = self._fn(*given)
        return result.applying(_as_new) if isinstance(result, Tracer) else result

    def _key(self, given: Sequence[Any], tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        key: list[Any] = [(type(each), t.dtype, t.device, t.ndim) for each, t in zip(given, tensors, strict=True)]
        for name in self._facts:
            key += [name, *map(_FACTS[name], tensors)]
        return tuple(key)

    def _remembered(self, given: Sequence[Any], tensors: Sequence[torch.Tensor]) -> tuple[Chain, Any]:
        """The chain for these tensors, and the integers to call it with."""
        chain, facts = self._trace(given, tensors)
        self._facts = tuple(sorted({*self._facts, *facts}))
        key, (identity, integers) = self._key(given, tensors), chain.identified("shape" in facts)
        chain = _chains.get(identity) or _chains.keep(identity, chain)
        simple = not (facts or chain.joins or chain.has_view or chain.detached)
        if simple and len(given) == 1 and type(given[0]) is _TORCH:
            self._direct[key[0][1:]] = chain
        if all(name in key for name in facts):  # another thread may have put back fewer
            self._traced.keep(key, (chain, integers))
        return chain, integers

    def _trace(self, given: Sequence[Any], tensors: Sequence[torch.Tensor]) -> tuple[Chain, set[str]]:
        name = f"fuse({getattr(self._fn, '__name__', type(self._fn).__name__)})"
        try:
            for tensor in tensors:
                require_dense(tensor)
            # `torch.jit.trace` gives sizes as tensors.
            trace = Trace([IndexMap.identity(plain(t.shape), name_of(t.dtype)) for t in tensors], tensors)
            kinds = [Tracer if isinstance(each, Tensor) else TorchTracer for each in given]
            result = self._fn(*[kind(trace, number, tensors[number].device) for number, kind in enumerate(kinds)])
            number = result.number_in(trace) if isinstance(result, Tracer) else None
            if number is None:
                is_tensor = isinstance(result, (torch.Tensor, Tensor, Tracer))
                found = "an unrelated one" if is_tensor else type(result).__name__
                raise TypeError(f"the function must return one tensor made from its arguments, not {found}")
        except (ValueError, TypeError) as error:
            raise explained(error, name, tensors[0]) from None
        return Chain(name, trace.values, trace.links, number), trace.facts

    def __reduce__(self) -> str | tuple[Any, ...]:
        """As a decorator it has taken its function's name, and goes by that."""
        name = getattr(self, "__qualname__", "")
        holder = functools.reduce(
            lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if holder is self else (Fused, (self._fn,))


def _as_new(m: IndexMap) -> IndexMap:
    """The result of a fused function inside another is no view, and so takes any `view`."""
    return m
