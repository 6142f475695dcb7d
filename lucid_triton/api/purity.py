"""Finds whether a function is pure: whether all that it names is a move, a constant or another pure function."""

import builtins
import math
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

import torch

from . import bytecode
from .bytecode import BUILT_IN, OF_TENSORS, Path
from .functions import FUNCTIONS
from .inputs import NUMBERS
from .overrides import package_of
from .stand_in import TORCH_FUNCTIONS

MISSING = object()

_TORCHS = [each for each in TORCH_FUNCTIONS if type(each) is BuiltinFunctionType or package_of(each) == "torch"]
_PURE = {id(each) for each in (*BUILT_IN, math.ceil, math.floor, math.prod, *_TORCHS, *FUNCTIONS.values())}
_EINOPS = {("einops", "rearrange"), ("einops", "repeat")}
_CONSTANTS = NUMBERS | {torch.dtype, torch.memory_format}


class Purity:
    """`holds` while each of `names` keeps its value, and if the attributes that it reads `of_self` are plain values."""

    def __init__(self, function: Any) -> None:
        self.names: list[tuple[Callable[[], Any], Any]] = []  # how to look each up, and its value
        self.of_self: list[str] = []
        self.sites: set[str] = set()  # the kinds that its code has
        self._functions: list[FunctionType] = []
        self.holds = type(function) is FunctionType and self._is_pure_function(function)

    def noted(self, look_up: Callable[..., Any], *arguments: Any) -> Any:
        value = look_up(*arguments)
        self.names.append((partial(look_up, *arguments), value))
        return value

    def _is_pure(self, value: Any) -> bool:
        if type(value) is tuple:
            return all(map(self._is_pure, value))
        if id(value) in _PURE or type(value) in _CONSTANTS:
            return True
        if type(value) is not FunctionType or "self" in value.__code__.co_varnames[:1]:
            return False
        return (
            value in self._functions or (package_of(value), value.__name__) in _EINOPS or self._is_pure_function(value)
        )

    def _is_pure_function(self, function: FunctionType) -> bool:
        self._functions.append(function)
        code, defaults = self.noted(getattr, function, "__code__"), self.noted(getattr, function, "__defaults__")
        named = self.noted(getattr, function, "__kwdefaults__") if code.co_kwonlyargcount else None
        if not self._is_pure((defaults, *[self.noted(named.get, name, MISSING) for name in named or ()])):  # type: ignore[union-attr]
            return False
        for reading in map(bytecode.read, bytecode.with_nested(code)):
            self.sites |= {site.kind for site in reading.sites.values()}
            if reading.reaches_out or not reading.attributes <= OF_TENSORS:
                return False
            if not all(self._is_pure_path(function, path, path in reading.global_paths) for path in set(reading.paths)):
                return False
        return True

    def _is_pure_path(self, function: FunctionType, path: Path, is_global: bool) -> bool:
        (name, *attributes), code = path, function.__code__
        if is_global:
            value = self.noted(function.__globals__.get, name, MISSING)
            value = self.noted(vars(builtins).get, name, MISSING) if value is MISSING else value
        elif name in code.co_freevars and function.__closure__:
            value = self.noted(_contents, function.__closure__[code.co_freevars.index(name)])
        elif attributes and code.co_argcount and name == code.co_varnames[0] == "self":
            self.of_self.append(attributes[0])
            return OF_TENSORS.issuperset(attributes[1:])
        else:
            return name != "self" and OF_TENSORS.issuperset(attributes)
        while type(value) is ModuleType and attributes:
            value = self.noted(vars(value).get, attributes.pop(0), MISSING)
        return not attributes and self._is_pure(value)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it has no value yet
        return MISSING
