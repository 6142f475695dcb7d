"""One call of a fused function: from its arguments, by a shortcut or a trace, to its results."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, overload

import torch

from ..base.caches import Cache
from ..compat.eager import are_eager
from ..compat.frames import never_compiled
from ..compat.operators import suggested_format
from ..compat.stand_ins import TORCHS_OWN
from .endings import Ending
from .errors import explained
from .functions import FUNCTIONS
from .inputs import Replacing, plain_places, tensors_in, with_tensors
from .overrides import follow_patches, has_foreign_mode
from .packing import Packing, is_stand_in, unpacked
from .purity import Purity
from .reach import is_programs
from .remembering import Remembering, idle
from .shortcuts import Shortcut
from .stand_in import Hollow, StandIn
from .tensor import Tensor
from .trace import Trace
from .watching import Watcher

R_co = TypeVar("R_co", covariant=True)  # what the function returns

_is_compiling = torch.compiler.is_dynamo_compiling
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def parameters_of(fn: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(fn).parameters
    except ValueError:  # some built-ins have no signature
        return {}


class Fused(Generic[R_co]):
    """What `fuse` makes of a function. In a class it acts like a static method."""

    __name__: str

    def __init__(self, fn: Callable[..., R_co], name: str | None = None) -> None:
        self.__name__ = type(fn).__name__
        functools.update_wrapper(self, fn, updated=())
        parameters = parameters_of(fn)
        self._fn, self._name, out = fn, f"fuse({name or self.__name__})", parameters.get("out")
        self._has_out, self._owns_out = out is not None, out is not None and out.default is not None
        self._is_method = next(iter(parameters), None) == "self"
        self._shortcuts: Cache[Shortcut | None] = Cache(64)  # by the class of `self`
        self._watcher, self._is_a_librarys = Watcher(), False
        if not _is_compiling():
            self._is_a_librarys = not is_programs(fn.__func__ if inspect.ismethod(fn) else fn)
            self._read_code()

    @overload
    def __call__(
        self: "Fused[torch.Tensor | Tensor]", a: torch.Tensor, /, *args: Any, **kwargs: Any
    ) -> torch.Tensor: ...
    @overload
    def __call__(self: "Fused[torch.Tensor | Tensor]", a: Tensor, /, *args: Any, **kwargs: Any) -> Tensor: ...
    @overload
    def __call__(self, /, *args: Any, **kwargs: Any) -> R_co: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not _is_compiling():
            kind: Any = type(args[0]) if self._is_method and args else None
            try:
                shortcut = self._shortcuts[kind]
            except KeyError:
                shortcut = self._new_shortcut(kind, args)
            if shortcut and "out" not in kwargs:
                if (result := shortcut.result(args, kwargs, self._traced)) is not None:
                    return result
                if shortcut.is_stale:  # a name that has changed once may do so often
                    self._shortcuts.keep(kind, None)
                    self._read_code()
            if self._is_a_librarys:  # so no call that it makes is watched, and it may have other layers by now
                self._watcher.note((self._fn, args[0]) if kind else self._fn)
            if not (kwargs or self._watcher.has_own_gradient(args) or has_foreign_mode()) and (
                found := plain_places(args)
            ):
                return self._run(found[0], args, found[1], None, True)
        out = self._taken_out(kwargs) if kwargs else None
        tensors = tensors_in(args, kwargs)
        if not tensors:
            args, kwargs = with_tensors(self._name, args, kwargs)
            tensors = tensors_in(args, kwargs)
        if stand_ins := [each for each in tensors if isinstance(each, StandIn)]:
            return self._inlined(stand_ins[0], args, kwargs, out)
        if self._needs_real_tensors(tensors, args):
            return self._as_written(args, kwargs, out)
        return self._run(tensors, args, kwargs, out, are_eager(tensors))

    def _read_code(self) -> None:
        """When the function is wrapped, and again whenever the names that it uses may have come to mean more."""
        for eager_only in Fused._read_code, Fused._new_shortcut, Fused._run, Fused._traced, Shortcut.result:
            never_compiled(eager_only)  # where the compiler has given up on a call, it would try each by itself
        self._watcher = Watcher(self._fn)

    def _new_shortcut(self, kind: Any, args: tuple[Any, ...]) -> Shortcut | None:
        """At the first call for this class of `self`, by when all the names that the function uses exist."""
        if not self._shortcuts:
            self._read_code()
        purity = Purity(self._fn, args[0]) if kind else Purity(self._fn)
        return self._shortcuts.keep(kind, Shortcut(purity) if purity.holds else None)

    def _needs_real_tensors(self, tensors: list[torch.Tensor], args: tuple[Any, ...]) -> bool:
        """A subclass or a mode may give an op any meaning, and an `autograd.Function` or a hook any gradient."""
        if [each for each in tensors if type(each) not in TORCHS_OWN]:
            return True
        if has_foreign_mode():
            return True
        return torch.is_grad_enabled() and self._watcher.has_own_gradient(args)

    def _taken_out(self, kwargs: dict[str, Any]) -> Any:
        """`out=` is where the result goes, unless the function has a use of its own for that name."""
        if self._owns_out or (self._has_out and not isinstance(kwargs.get("out"), (torch.Tensor, Tensor))):
            return None
        return kwargs.pop("out", None)

    def _run(self, tensors: list[torch.Tensor], args: Any, kwargs: Any, out: Any, eager: bool) -> Any:
        ending, _, packing = self._traced(tensors, args, kwargs, eager)
        if packing is None:
            return ending.run(tensors, out)
        if out is None:
            return packing.filled(ending.run_all(tensors))
        self._require_bare(packing)
        made = ending.run(tensors, out)
        return made if isinstance(made, Tensor) else packing.filled([made])

    def _require_bare(self, packing: Packing) -> None:
        if packing.kind not in (torch.Tensor, Tensor):
            kind = packing.kind.__name__
            raise TypeError(f"{self._name}: out= is for a function that returns one tensor, and this returns a {kind}")

    def _traced(
        self, tensors: list[torch.Tensor], args: Any, kwargs: Any, eager: bool, is_pure: bool = False
    ) -> tuple[Ending, str, Packing | None]:
        """Runs the function on stand-ins. Gives what makes its results, what those depend on, and their packing,
        which is None for one torch tensor by itself.

        `kwargs` may be a list, of the tensors' places among `args`. Other tensors that it joins are added to `tensors`.
        A call that `is_pure` can reach nothing that needs watching.
        """
        follow_patches()
        try:
            trace = idle.pop() if eager else Trace()
        except IndexError:
            trace = Remembering()
        try:
            count, stand_ins = len(tensors), trace.start(tensors)
            if not (is_pure or _is_compiling()) and self._watcher.is_needed:
                result = self._watcher.watched(trace, self._called, tensors, stand_ins, args, kwargs)
            else:
                result = self._called(tensors, stand_ins, args, kwargs)
            if type(result) is Hollow and result._trace is trace:
                ending, packing = trace.ending(self._name, (result._number,)), None
            else:
                numbers, packing = _numbered(trace, result)
                ending = trace.ending(self._name, numbers)
            del result, stand_ins  # so that the trace can tell whether anything else holds them
            return ending, trace.depends_on(count), packing
        except Exception:
            if trace.failure is None:
                raise
            if not isinstance(trace.failure, (ValueError, TypeError)):
                raise trace.failure from None
            raise explained(trace.failure, self._name, tensors[0]) from None
        finally:
            trace.finish()

    def _called(self, tensors: list[torch.Tensor], stand_ins: list[StandIn], args: Any, kwargs: Any) -> Any:
        if type(kwargs) is list:
            args = [*args]
            for number, place in enumerate(kwargs):
                args[place] = stand_ins[number]
            return self._fn(*args)
        replacing = Replacing(tensors, stand_ins)
        args = [each if type(each) is int else replacing.of(each) for each in args]
        result = (
            self._fn(*args, **{key: replacing.of(each) for key, each in kwargs.items()}) if kwargs else self._fn(*args)
        )
        if replacing.copies:
            replacing.require_unchanged(self._name)
        return result

    def _inlined(self, x: StandIn, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        """Inside another fused function. A result is no view, and so takes any `view`."""
        if out is not None:
            x._refuse(f"{self._name} with out=")
        first_made = len(x._trace.values)
        returned = self._fn(*args, **kwargs)
        try:
            results, packing = unpacked(returned, is_stand_in)
        except TypeError as error:
            x._trace.refuse(error)
        return packing.filled([_made_new(each, first_made) for each in results])

    def _as_written(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        """Unfused, on the tensors themselves."""
        returned: Any = self._fn(*args, **kwargs)
        results, packing = unpacked(returned, lambda _: True)
        if not results:
            raise TypeError(f"{self._name}: {_no_result(returned)}")
        if out is not None:
            self._require_bare(packing)
            return FUNCTIONS["copy"](returned, dtype=returned.dtype, out=out)
        formats = [suggested_format(each) if type(each) is torch.Tensor else None for each in results]
        return packing.filled([torch.clone(each, memory_format=formats[n]) for n, each in enumerate(results)])

    def __reduce__(self) -> str | tuple[Any, ...]:
        """As a decorator it has taken its function's name, and goes by that."""
        return self.__qualname__ if has_its_name(self) else (Fused, (self._fn,))  # type: ignore[attr-defined]


def has_its_name(thing: Any) -> bool:
    """Whether pickle would find it by its name."""
    parts, module = getattr(thing, "__qualname__", "").split("."), sys.modules.get(thing.__module__)
    return functools.reduce(lambda at, part: getattr(at, part, None), parts, module) is thing


def _numbered(trace: Trace, returned: Any) -> tuple[tuple[int, ...], Packing]:
    """The numbers of the stand-ins that a function has returned, and their packing."""
    try:
        results, packing = unpacked(returned, is_stand_in)
        if not results:
            raise TypeError(_no_result(returned))
        return tuple([trace.number_of(each) for each in results]), packing
    except TypeError as error:
        trace.refuse(error)


def _no_result(returned: Any) -> str:
    found = "an unrelated one" if isinstance(returned, (torch.Tensor, Tensor)) else type(returned).__name__
    return f"the function must return a tensor made from its arguments, alone or in a tuple, list or dict, not {found}"


def _made_new(result: StandIn, first_made: int) -> torch.Tensor:
    channels_last = result._trace.gives_channels_last(result._number, first_made)
    return result.clone(memory_format=_CHANNELS_LAST[result.ndim] if channels_last else torch.contiguous_format)
