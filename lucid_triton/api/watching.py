"""Refuses what a function can do without its stand-ins noticing.

Python answers `type(x)` and `x is y` by itself, and some changes to a tensor do not show in its version. So a run
stops at each instruction that could be one of these, and looks at the values there. A call is such an instruction,
which is also how code that no earlier run reached is found before it runs.
"""

import functools
import operator
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from ..compat.eager import is_eager
from ..compat.stand_ins import has_backward_hooks, inner_modules
from . import bytecode, reach, sites
from .bytecode import Path, Site
from .conversion import Wrapper
from .reach import Scopes, found
from .stand_in import StandIn
from .trace import Trace

_QUESTIONS = {id(type): "type", id(id): "type", id(operator.is_): "identity", id(operator.is_not): "identity"}
_UNCOUNTED = frozenset({"data", "numpy", "untyped_storage"})  # a change through one of these leaves the version alone
_REFUSALS = {
    "type": "type() or id() of a tensor cannot be fused; use isinstance, or `is`",
    "identity": "`is` between an argument and the same tensor, held elsewhere, cannot be fused; pass both as arguments",
    "write": "changing a tensor in place, while the function reads it, cannot be fused",
}


class Watcher:
    """What has been found in one fused function, and in the functions that it names or has called."""

    def __init__(self) -> None:
        self._has_run = self._asks = self._writes = self._hides_writes = self._names_function = False
        self._modules: list[torch.nn.Module] = []  # those that it names as globals or closes over
        self._seen: dict[int, CodeType] = {}
        self._visited: dict[int, Site] = {}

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
            kinds = {site.kind for site in reading.sites.values()}
            self._asks |= bool(kinds - {"write"})
            self._writes |= "write" in kinds
            self._hides_writes |= not _UNCOUNTED.isdisjoint(reading.methods)
            for path in reading.paths:
                values = found(path, scopes)
                is_outside = path in reading.global_paths or path[0] in outermost.co_freevars
                if is_new and is_outside:
                    self._modules += [each for each in values[-1:] if isinstance(each, torch.nn.Module)]
                for value in _callables(values) if is_outside or len(path) > 1 else ():
                    self.note(value)

    def has_own_gradient(self, args: tuple[Any, ...]) -> bool:
        """Whether it names an `autograd.Function`, or can call a module that has a backward hook."""
        if self._names_function or (self._modules and has_backward_hooks(self._modules)):
            return True
        return len(args) > 0 and isinstance(args[0], torch.nn.Module) and has_backward_hooks(inner_modules(args[0]))

    # Watching a run

    def is_needed(self, tensors: list[torch.Tensor]) -> bool:
        return self._asks or not self._has_run or (self._writes and self._may_miss_writes(tensors))

    def _may_miss_writes(self, tensors: list[torch.Tensor]) -> bool:
        return self._hides_writes or any(map(torch.Tensor.is_inference, tensors))

    def watched(self, trace: Trace, function: Callable[..., Any], *arguments: Any) -> Any:
        """A run that goes where none has gone also meets every frame, and so finds code that no name leads to."""
        observer = sites.Observer(functools.partial(self._check, trace), self._note_frame)
        result = observer.run(function, arguments, meets_frames=not self._has_run)
        self._has_run = True
        return result

    def _check(self, trace: Trace, observer: sites.Observer, site: Site, frame: FrameType) -> None:
        if id(site) not in self._visited:
            self._visited[id(site)] = site
            observer.meet_frames()
        if site.kind == "write" and not self._may_miss_writes(trace.tensors):
            return
        scopes = reach.frame_scopes(frame)
        for kind in self._asked_by(site, scopes) if site.kind == "call" else (site.kind,):
            if _IS_WRONG[kind](trace, _values(site.paths, scopes)):
                trace.refuse(TypeError(f"{_REFUSALS[kind]} ({frame.f_code.co_filename}, line {frame.f_lineno})"))

    def _asked_by(self, call: Site, scopes: Scopes) -> list[str]:
        """The kinds of question that a call may put to Python, under whatever name."""
        if call.is_computed:  # perhaps by a function, which can give whatever it names
            callees = _values(call.callee, scopes)
            callees += [value for each in callees if reach.is_programs(each) for value in reach.named_by(each)]
        else:
            callees = list(found(call.callee[0], scopes)[-1:])
            if callees and reach.is_programs(callees[0]):  # whose own calls are checked
                self._note_function(callees[0])
                return []
        callees += [value for path in call.passed for value in found(path, scopes)[-1:] if callable(value)]
        return [_QUESTIONS[id(each)] for callee in callees for each in self.note(callee) if id(each) in _QUESTIONS]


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


def _stand_ins(trace: Trace, values: list[Any]) -> list[StandIn]:
    return [each for each in reach.tensors_in(values) if isinstance(each, StandIn) and each._trace is trace]


def _asks_type(trace: Trace, values: list[Any]) -> bool:
    return bool(_stand_ins(trace, values))


def _compares_with_itself(trace: Trace, values: list[Any]) -> bool:
    stand_ins = _stand_ins(trace, [each._torch if isinstance(each, Wrapper) else each for each in values])
    given = {id(trace.tensors[each._value.source]) for each in stand_ins if each._value.link is None}
    return bool(given) and not given.isdisjoint(map(id, reach.tensors_behind(values)))


def _changes_input(trace: Trace, values: list[Any]) -> bool:
    return not _memory_of(trace.tensors).isdisjoint(_memory_of(reach.tensors_behind(values)))


def _memory_of(tensors: list[torch.Tensor]) -> set[int]:
    return {each.untyped_storage().data_ptr() for each in tensors if is_eager(each)} - {0}


_IS_WRONG = {"type": _asks_type, "identity": _compares_with_itself, "write": _changes_input}
