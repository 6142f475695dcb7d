"""Refuses what a function can do without its stand-ins noticing.

Python answers `type(x)` and `x is y` by itself, and an inference tensor keeps no count of its changes. So a function's
first call runs under a trace function, which looks at the values in each such expression. Later calls do so only if
the function's code has one.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from ..compat.eager import is_eager
from ..compat.stand_ins import has_backward_hooks, inner_modules
from . import bytecode
from .bytecode import Hazard, Path
from .conversion import Wrapper
from .overrides import METHODS, has_foreign_mode, is_patched
from .stand_in import FACTS, StandIn
from .trace import Trace

# These take stand-ins as they are.
_LIBRARIES = {"torch", "numpy", "sympy", "einops", "lucid_triton", *sys.stdlib_module_names}
_DEPTH = 4  # of the containers and attributes that are searched for tensors
_REFUSALS = {
    "type": "type() or id() of a tensor cannot be fused; use isinstance, or `is`",
    "identity": "`is` between an argument and the same tensor, held elsewhere, cannot be fused; pass both as arguments",
    "write": "changing a tensor in place, while the function reads it, cannot be fused",
}


class Watcher:
    """What has been found in one fused function, and in the functions that it names or has called."""

    def __init__(self) -> None:
        self.has_run = self.compares = self.writes = self._names_function = False
        self._modules: list[torch.nn.Module] = []  # those that it names as globals or closes over
        self._seen: set[CodeType] = set()
        self._methods: frozenset[str] = frozenset()  # of tensors, that it may call

    def note(self, value: Any) -> None:
        """Takes in something that the function names."""
        value = getattr(value, "__func__", value) if inspect.ismethod(value) else value
        if isinstance(value, type) and issubclass(value, torch.autograd.Function):
            self._names_function = True
        elif isinstance(value, FunctionType) and not _is_library(value.__globals__):
            variables = dict(value.__globals__)
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # it has no value yet
                    variables[name] = cell.cell_contents
            if value.__code__ not in self._seen:
                self._note_modules(value.__code__, variables)
                self._note_code(value.__code__, variables)

    def _note_modules(self, code: CodeType, variables: Mapping[str, Any]) -> None:
        for reading in map(bytecode.read, bytecode.with_nested(code)):
            outside = [path for path in reading.paths if path in reading.global_paths or path[0] in code.co_freevars]
            named = [list(_along(path, variables))[-1] for path in outside]
            self._modules += [each for each in named if isinstance(each, torch.nn.Module)]

    def _note_code(self, code: CodeType, variables: Mapping[str, Any]) -> None:
        self._seen.add(code)
        for reading in map(bytecode.read, bytecode.with_nested(code)):
            kinds = {hazard.kind for hazard in reading.hazards.values()}
            self.compares |= bool(kinds - {"write"})
            self.writes |= "write" in kinds
            self._methods |= reading.methods & METHODS
            for path in reading.paths:
                for value in _along(path, variables):
                    self.note(value)

    def has_own_gradient(self, args: tuple[Any, ...]) -> bool:
        """Whether it names an `autograd.Function`, or can call a module that has a backward hook."""
        if self._names_function or (self._modules and has_backward_hooks(self._modules)):
            return True
        return len(args) > 0 and isinstance(args[0], torch.nn.Module) and has_backward_hooks(inner_modules(args[0]))

    def is_overridden(self) -> bool:
        """Whether a patch or a mode may change what its moves do."""
        return is_patched(self._methods) or has_foreign_mode()

    def is_needed(self, tensors: list[torch.Tensor]) -> bool:
        return not self.has_run or self.compares or (self.writes and any(map(torch.Tensor.is_inference, tensors)))

    def watched(self, trace: Trace, function: Callable[..., Any], *arguments: Any) -> Any:
        def on_call(frame: FrameType, event: str, _: Any) -> Any:
            if _is_library(frame.f_globals) or _is_importing(frame):
                return None
            if not self.has_run or frame.f_code not in self._seen:
                self._note_code(frame.f_code, frame.f_globals | dict(frame.f_locals))
            frame.f_trace_lines, frame.f_trace_opcodes = False, True
            return on_instruction if bytecode.read(frame.f_code).hazards else None

        def on_instruction(frame: FrameType, event: str, _: Any) -> Any:
            if event == "opcode" and (hazard := bytecode.read(frame.f_code).hazards.get(frame.f_lasti)):
                _check(trace, hazard, frame)
            return on_instruction

        before = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame has asked before
        sys.settrace(on_call)
        try:
            result = function(*arguments)
        finally:
            if sys.gettrace() in (on_call, None):  # and not a debugger that the function has started
                sys.settrace(before)
        self.has_run = True
        return result


def _is_library(variables: Mapping[str, Any]) -> bool:
    return str(variables.get("__name__")).partition(".")[0] in _LIBRARIES


def _is_importing(frame: FrameType | None) -> bool:
    """Whether the watched function has caused an import, whose half-built objects are not safe to look at."""
    while frame is not None and frame.f_code is not Watcher.watched.__code__:
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False


def _check(trace: Trace, hazard: Hazard, frame: FrameType) -> None:
    variables = frame.f_globals | dict(frame.f_locals)
    values = [_operand(path, variables) for path in hazard.paths]
    found = [tensor for value in values for tensor in _tensors_in(value, hazard.kind != "type", _DEPTH)]
    stand_ins = [each for each in found if isinstance(each, StandIn) and each._trace is trace]
    others = [each for each in found if not isinstance(each, StandIn)]
    if hazard.kind == "type":
        is_wrong = bool(stand_ins)
    elif hazard.kind == "identity":
        given = {id(trace.tensors[each._value.source]) for each in stand_ins if each._value.link is None}
        is_wrong = not given.isdisjoint(map(id, others))
    else:
        is_wrong = not _memory_of(trace.tensors).isdisjoint(_memory_of(others))
    if is_wrong:
        trace.refuse(TypeError(f"{_REFUSALS[hazard.kind]} ({frame.f_code.co_filename}, line {frame.f_lineno})"))


def _memory_of(tensors: list[torch.Tensor]) -> set[int]:
    """Of inference tensors. A change to any other shows in its version."""
    dense = [each for each in tensors if is_eager(each) and each.is_inference()]
    return {each.untyped_storage().data_ptr() for each in dense} - {0}


def _along(path: Path, variables: Mapping[str, Any]) -> Iterator[Any]:
    """The objects on a path, as far as they can be found without running any code."""
    value = variables.get(path[0])
    yield value
    for name in path[1:]:
        if value is None or isinstance(value, (torch.Tensor, Wrapper)):
            return
        owner, value = value, inspect.getattr_static(value, name, None)
        if value is None and isinstance(owner, torch.nn.Module):
            with contextlib.suppress(AttributeError):
                value = torch.nn.Module.__getattr__(owner, name)
        yield value


def _operand(path: Path, variables: Mapping[str, Any]) -> Any:
    """What a path stands for. Where it ends in a method or a property, the owner stands for what that may give."""
    *owners, value = _along(path, variables)
    if isinstance(value, (torch.Tensor, Wrapper)):
        return None if FACTS.intersection(path[len(owners) + 1 :]) else value
    return owners[-1] if owners and hasattr(type(value), "__get__") else value


def _tensors_in(value: Any, in_objects: bool, depth: int) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif in_objects and isinstance(value, Wrapper):
        yield value._torch
    elif depth and isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item, in_objects, depth - 1)
    elif depth and in_objects and not isinstance(value, (type, ModuleType)):
        yield from _tensors_in(getattr(value, "__dict__", ()), in_objects, depth - 1)
