"""Finds the objects that a program's names lead to, without running any of its code."""

import contextlib
import functools
import gc
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch

from ..compat.frames import variables_of
from ..compat.stand_ins import forward_hooks, inner_modules
from . import bytecode
from .bytecode import Path
from .conversion import Wrapper
from .stand_in import FACTS

Scopes = Sequence[Mapping[str, Any]]  # in the order in which a name is looked up

# These take stand-ins as they are.
_LIBRARIES = {"torch", "numpy", "sympy", "einops", "lucid_triton", *sys.stdlib_module_names}
DEPTH = 6  # of the containers, attributes and wrappers that are searched
_MOST_ITEMS = 64
MISSING = object()


def is_library(variables: Mapping[str, Any]) -> bool:
    """For a module's globals."""
    name = str(variables.get("__name__"))
    if name.startswith("namedtuple_"):  # where Python writes their constructors
        return True
    return name.partition(".")[0] in _LIBRARIES and name != "torch.utils.weak"  # whose dicts go by a tensor's `id`


def is_programs(value: Any) -> bool:
    """Whether it is a function of the program's own."""
    return type(value) is FunctionType and not is_library(value.__globals__)


def frame_scopes(frame: FrameType) -> Scopes:
    return variables_of(frame), frame.f_globals, frame.f_builtins


def function_scopes(function: Any) -> Scopes:
    return _closure(function), function.__globals__, function.__builtins__


def _closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


def found(path: Path, scopes: Scopes) -> tuple[Any, ...]:
    """The value at the end of a path. Where only a method or a property could tell, it is its owner and then that.

    A path into a tensor ends at the tensor, unless it asks for a size or the like, and so gives nothing.
    """
    for scope in scopes:
        if path[0] in scope:
            value = scope[path[0]]
            break
    else:
        return ()
    for name in path[1:]:
        if isinstance(value, (torch.Tensor, Wrapper)):
            return () if name in FACTS else (value,)
        own = getattr(value, "__dict__", ())
        if name in own and not isinstance(value, type):
            value = own[name]  # type: ignore[call-overload]
            continue
        owner, value = value, _inherited(value, name)
        if value is MISSING or isinstance(owner, type) or hasattr(type(value), "__get__"):
            return owner, value
    return (value,)


def _inherited(owner: Any, name: str) -> Any:
    value: Any = getattr(owner if isinstance(owner, type) else type(owner), name, MISSING)
    try:
        if type(value) is MemberDescriptorType and not isinstance(owner, type):
            return value.__get__(owner)
        if value is MISSING and isinstance(owner, torch.nn.Module):
            return torch.nn.Module.__getattr__(owner, name)
    except AttributeError:
        return MISSING
    return value


def named_by(function: FunctionType) -> list[Any]:
    """Its defaults, and the values of the globals and closure variables that its code reads."""
    scopes, codes = function_scopes(function), bytecode.with_nested(function.__code__)
    values = [value for code in codes for path in bytecode.read(code).paths for value in found(path, scopes)]
    return [*values, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def run_by(value: Any, depth: int = DEPTH) -> list[Any]:
    """The value, and what a library may go on to call when it or one of its items is called."""
    inner: Any = ()
    if depth == 0 or isinstance(value, torch.Tensor):
        pass
    elif type(value) is FunctionType:
        inner = _closure(value).values() if value.__closure__ and not is_programs(value) else ()
    elif isinstance(value, torch.nn.Module):
        forward = vars(value).get("forward") or getattr(type(value), "forward", None)
        inner = forward, *forward_hooks(value), *(() if is_programs(forward) else inner_modules(value))
    elif isinstance(value, (tuple, list, dict)):
        inner = value.values() if isinstance(value, dict) else value
    elif isinstance(value, functools.partial):
        inner = value.func, *value.args, *value.keywords.values()
    elif isinstance(value, type):
        inner = (value.__init__,)  # type: ignore[misc]
    elif isinstance(value, property):
        inner = (value.fget,)
    elif type(value) is MethodType:
        inner = (value.__func__,) if is_programs(value.__func__) else (value.__func__, value.__self__)
    elif callable(value):
        wrapped = getattr(value, "__dict__", {}).get("__wrapped__")
        inner = [each for each in (type(value).__call__, wrapped) if callable(each) and not _is_built_in(each)]
    values = [value]
    for each in inner:
        values += run_by(each, depth - 1)
    return values


def _is_built_in(method: Any) -> bool:
    return type(method) is type(object.__init__)


def tensors_held(value: Any, depth: int = DEPTH) -> Iterator[torch.Tensor]:
    """The value if it is a tensor, or those that its tuples, lists and dicts hold. A long one shows its first items."""
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, (tuple, list, dict)):
        for item in itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS):
            yield from tensors_held(item, depth - 1)


def tensors_behind(values: Sequence[Any]) -> list[torch.Tensor]:
    """The tensors that these values hold in any way, or that they name if they are functions."""
    tensors, seen = [], set()
    for _ in range(DEPTH):
        inner: list[Any] = []
        for value in values:
            if id(value) in seen or isinstance(value, (ModuleType, FrameType)):
                continue
            seen.add(id(value))
            if isinstance(value, torch.Tensor):
                tensors.append(value)
            elif isinstance(value, type):
                inner += () if is_library({"__name__": value.__module__}) else vars(value).values()
            elif type(value) is not FunctionType:
                inner += gc.get_referents(value)
            elif is_programs(value):
                inner += named_by(value)
        values = inner
    return tensors
