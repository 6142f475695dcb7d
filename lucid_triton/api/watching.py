"""Refuses what a function can do without its stand-ins noticing.

Python answers `type(x)` and `x is y` by itself, and some changes to a tensor do not show in its version. So a run
stops at each instruction that could be one of these, and looks at the values there. A call is such an instruction,
which is also how code that no earlier run reached is found before it runs.
"""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch.overrides import has_torch_function, has_torch_function_unary, has_torch_function_variadic

from ..compat.eager import is_eager
from ..compat.stand_ins import has_backward_hooks, inner_modules
from . import bytecode, reach, sites
from .bytecode import Path, Site
from .conversion import Wrapper
from .reach import Scopes, found
from .stand_in import StandIn
from .trace import Trace

_OF_TYPES = (type, id, has_torch_function, has_torch_function_unary, has_torch_function_variadic)
_QUESTIONS = {id(each): "type" for each in _OF_TYPES} | {id(operator.is_): "identity", id(operator.is_not): "identity"}
_UNCOUNTED = frozenset({"data", "numpy", "untyped_storage"})  # a change through one of these leaves the version alone
_REFUSALS = {
    "type": "type() or id() of a tensor cannot be fused; use isinstance, or `is`",
    "identity": "`is` between an argument and the same tensor, held elsewhere, cannot be fused; pass both as arguments",
    "write": "changing a tensor in place, while the function reads it, cannot be fused",
}


class Watcher:
    """What has been found in one fused function, and in the functions that it names or has called."""

    def __init__(self, function: Any = None) -> None:
        self._has_run = self._has_sites = self._hides_writes = self._names_function = False
        self._modules: list[weakref.ref[torch.nn.Module]] = []  # that it is bound to, has as globals or closes over
        self._seen: dict[int, CodeType] = {}
        self._visited: dict[int, Site] = {}
        if function is not None:
            self.note(function)
            if type(function) is MethodType and isinstance(function.__self__, torch.nn.Module):
                self._modules.append(weakref.ref(function.__self__))

    # Learning the code

    def note(self, value: Any) -> list[Any]:
        """Takes in something that the function may call. Gives all that this may run."""
        values = reach.run_by(value)
        for each in values:
            if isinstance(each, type):
                self._names_function |= issubclass(each, torch.autograd.Function)
            elif reach.is_programs(each):
                self._note_function(each)
        return values

    def _note_function(self, function: FunctionType) -> None:
        if id(function.__code__) not in self._seen:
            self._note_code(function.__code__, reach.function_scopes(function))

    def _note_frame(self, frame: FrameType) -> None:
        if not (reach.is_library(frame.f_globals) or _is_importing(frame)):
            self._note_code(frame.f_code, reach.frame_scopes(frame))

    def _note_code(self, outermost: CodeType, scopes: Scopes) -> None:
        is_new, codes = id(outermost) not in self._seen, list(bytecode.with_nested(outermost))
        self._seen.update({id(code): code for code in codes})
        for code in codes:
            sites.mark(code)
            reading = bytecode.read(code)
            self._has_sites |= bool(reading.sites)
            self._hides_writes |= not _UNCOUNTED.isdisjoint(reading.methods)
            for path in reading.paths:
                values = found(path, scopes)
                is_outside = path in reading.global_paths or path[0] in outermost.co_freevars
                if is_new and is_outside:
                    self._modules += [weakref.ref(each) for each in values[-1:] if isinstance(each, torch.nn.Module)]
                for value in _callables(values) if is_outside or len(path) > 1 else ():
                    self.note(value)

    def has_own_gradient(self, args: tuple[Any, ...]) -> bool:
        """Whether it names an `autograd.Function`, or can call a module that has a backward hook."""
        if self._names_function or (self._modules and has_backward_hooks([each() for each in self._modules])):
            return True
        return len(args) > 0 and isinstance(args[0], torch.nn.Module) and has_backward_hooks(inner_modules(args[0]))

    # Watching a run

    @property
    def is_needed(self) -> bool:
        return self._has_sites or not self._has_run

    def watched(self, trace: Trace, function: Callable[..., Any], *arguments: Any) -> Any:
        """A run that goes where none has gone also meets every frame, and so finds code that no name leads to."""
        observer = sites.Observer(functools.partial(self._check, trace), self._note_frame)
        result = observer.run(self._seen, not self._has_run, function, *arguments)
        self._has_run = True
        return result

    def _check(self, trace: Trace, observer: sites.Observer, site: Site, frame: FrameType) -> None:
        if id(site) not in self._visited:
            self._visited[id(site)] = site
            observer.meet_frames()
        if fault := self._fault(trace, site, reach.frame_scopes(frame)):
            trace.refuse(TypeError(f"{_REFUSALS[fault]} ({frame.f_code.co_filename}, line {frame.f_lineno})"))

    def _fault(self, trace: Trace, site: Site, scopes: Scopes) -> str | None:
        if site.kind == "write":
            return "write" if self._changes_input(trace, site, scopes) else None
        for question in self._asked_by(site, scopes) if site.kind == "call" else [operator.is_]:
            values = _values(site.paths, scopes)
            if _QUESTIONS[id(question)] == "identity":
                if _compares_with_itself(trace, values):
                    return "identity"
            elif site.takes_paths and not site.is_computed and _values(site.target, scopes)[-1:] == [question]:
                if _stand_ins(trace, values, depth=int(question is has_torch_function)):  # a list's own type is right
                    return "type"
            elif _stand_ins(trace, values):
                return "type"
        return None

    def _asked_by(self, call: Site, scopes: Scopes) -> list[Any]:
        """The questions that a call may put to Python, under whatever name."""
        if call.is_computed:  # perhaps by a function, which can give whatever it names
            callees = _values(call.target, scopes)
            callees += [value for each in callees if reach.is_programs(each) for value in reach.named_by(each)]
        else:
            callees = _values(call.target, scopes)[-1:]
            if callees and isinstance(callees[0], StandIn):
                return []
            if callees and reach.is_programs(callees[0]):  # whose own calls are checked
                self._note_function(callees[0])
                return []
        callees += [value for path in call.passed for value in found(path, scopes)[-1:] if callable(value)]
        return [each for callee in callees for each in self.note(callee) if id(each) in _QUESTIONS]

    def _changes_input(self, trace: Trace, write: Site, scopes: Scopes) -> bool:
        """Where versions cannot be relied on, anything on its line may be what it changes."""
        changed = [each for each in _values(write.target, scopes) if isinstance(each, (torch.Tensor, np.ndarray))]
        if self._hides_writes or any(map(torch.Tensor.is_inference, trace.tensors)):
            changed += reach.tensors_behind(_values(write.paths, scopes))
        pairs = itertools.product(map(_memory_of, changed), map(_memory_of, trace.tensors)) if changed else ()
        return any(start < input_end and input_start < end for (start, end), (input_start, input_end) in pairs)


def _callables(values: tuple[Any, ...]) -> list[Any]:
    """Of what a path has `found`. An owner counts only if it is a class, as in `Reverse.apply`."""
    owners = [each for each in values[:-1] if isinstance(each, type)]
    return [each for each in (*owners, *values[-1:]) if callable(each) or isinstance(each, property)]


def _is_importing(frame: FrameType | None) -> bool:
    """Whether the watched function has caused an import, whose half-built objects are not safe to look at."""
    while frame is not None and frame.f_code is not Watcher.watched.__code__:
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False


def _values(paths: tuple[Path, ...], scopes: Scopes) -> list[Any]:
    return [value for path in paths for value in found(path, scopes)]


def _stand_ins(trace: Trace, values: list[Any], depth: int = reach.DEPTH) -> list[StandIn]:
    tensors = [tensor for value in values for tensor in reach.tensors_held(value, depth)]
    return [each for each in tensors if isinstance(each, StandIn) and each._trace is trace]


def _compares_with_itself(trace: Trace, values: list[Any]) -> bool:
    stand_ins = _stand_ins(trace, [each._torch if isinstance(each, Wrapper) else each for each in values])
    given = {id(trace.tensors[each._value.source]) for each in stand_ins if each._value.link is None}
    return bool(given) and not given.isdisjoint(map(id, reach.tensors_behind(values)))


def _memory_of(value: torch.Tensor | np.ndarray) -> tuple[int, int]:
    """Its first address, and the one past its last."""
    if isinstance(value, np.ndarray):
        return (start := value.ctypes.data), start + value.nbytes
    if not is_eager(value) or value.is_meta:
        return 0, 0
    storage = value.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
