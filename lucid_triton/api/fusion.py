"""`fuse`, which wraps a function, a method or a module that only moves data."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, overload

import torch

from .fused import Fused, has_its_name, parameters_of
from .reach import is_programs

M = TypeVar("M", bound=torch.nn.Module | type[torch.nn.Module])
R = TypeVar("R")


class _Twin:
    """What a fused module has beside the state that it shares with its original."""

    def __init__(self) -> None:
        self.original: Callable[[], Any] = lambda: None
        self.fused: Fused[Any] | None = None  # for a container, whose layers are like those of no other


_twins: dict[int, _Twin] = {}  # by a fused module's `id`


@overload
def fuse(fn: M) -> M: ...  # type: ignore[overload-overlap]
@overload
def fuse(fn: Callable[..., R]) -> Fused[R]: ...
def fuse(fn: Any) -> Any:
    """Run a function, a method or a module that only moves data in one launch each way, with no intermediate tensor.

    >>> import torch
    >>> causal = fuse(lambda cache, x, skip: torch.nn.functional.pad(torch.cat([cache, x[:, skip:]], 1), (1, 0)))
    >>> causal(torch.tensor([[1, 2]]), torch.tensor([[3, 4, 5]]), skip=1).tolist()
    [[0, 1, 2, 4, 5]]

    `fn` takes tensors and plain values. It returns a tensor, or tensors and plain values in tuples, lists and dicts. It
    may use this library's ops, and torch's views, pads, repeats, joins and casts. It runs over stand-ins for its
    tensors, and may depend on any state. If it returns one tensor, the fused function also takes `out=`.
    """
    if isinstance(fn, torch.nn.Module):
        module = _blank(type(fn))
        object.__setattr__(module, "__dict__", vars(fn))  # one state: its mode, buffers, hooks and attributes
        _twin(module).original = weakref.ref(fn)
        return module
    if isinstance(fn, type) and issubclass(fn, torch.nn.Module):
        return _fused_class(fn)  # type: ignore[arg-type]
    if not callable(fn):
        raise TypeError(f"fuse takes a function of tensors, not {fn!r}")
    return _method(Fused(fn), fn) if next(iter(parameters_of(fn)), None) in ("self", "cls") else Fused(fn)


def _method(fused: Fused[Any], fn: Callable[..., Any]) -> Any:
    """A plain function, which a class binds, and which torch's compiler takes as a module's `forward`."""

    @functools.wraps(fn)
    def method(*args: Any, **kwargs: Any) -> Any:
        return fused(*args, **kwargs)

    method.fused = fused  # type: ignore[attr-defined]
    return method


def is_fused(function: Any) -> bool:
    """Whether this is a fused function, method or module."""
    function = function.forward if isinstance(function, torch.nn.Module) else function
    return isinstance(getattr(function, "fused", function), Fused)


@functools.cache
def _fused_class(base: Any) -> Any:
    """A subclass that fuses `forward`. Hooks on the module itself stay outside, where they see real tensors."""
    if is_fused(base.forward):
        return base

    first, fused_for = base.forward, functools.cache(functools.partial(Fused, name=base.__name__))
    fused, is_container = fused_for(first), issubclass(base, torch.nn.Sequential) and not is_programs(first)

    @functools.wraps(first)
    def forward(*args: Any, **kwargs: Any) -> Any:
        """The base's may have been replaced since, and so may the original's class, as by a parametrization."""
        function = fused if base.forward is first else fused_for(base.forward)
        if args and not torch.compiler.is_dynamo_compiling():
            module, twin = args[0], _twins.get(id(args[0]))
            original = twin.original() if twin and type(module) is made else None
            if original is not None and type(original) not in (base, made):
                module.__class__ = _fused_class(original.__class__)
                return module.forward(*args[1:], **kwargs)
            if is_container and base.forward is first:
                twin = twin or _twin(module)
                function = twin.fused = twin.fused or Fused(first, base.__name__)
        return function(*args, **kwargs)

    forward.fused = fused  # type: ignore[attr-defined]

    def reduced(self: Any, protocol: Any) -> Any:
        """Unless it was made by a decorator, the subclass has only its base's name."""
        return _blank, (base if type(self) is made and not has_its_name(made) else type(self),), self.__getstate__()

    names = {"__module__": base.__module__, "__qualname__": base.__qualname__, "__doc__": base.__doc__}
    made = type(base)(base.__name__, (base,), {**names, "forward": forward, "__reduce_ex__": reduced})
    return made


def _twin(module: torch.nn.Module) -> _Twin:
    weakref.finalize(module, _twins.pop, id(module), None)
    return _twins.setdefault(id(module), _Twin())


def _blank(base: Any) -> Any:
    return object.__new__(_fused_class(base))
