"""Finds whether a function is pure: whether all that it names is a move, a plain value or another pure function."""

import builtins
import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch

from ..compat.stand_ins import layer_names, only_runs_forward, submodule
from . import bytecode
from .bytecode import BUILT_IN, OF_TENSORS, Path, Reading
from .conversion import Wrapper
from .functions import FUNCTIONS
from .inputs import NUMBERS
from .overrides import package_of
from .reach import MISSING
from .stand_in import TORCH_FUNCTIONS

_TORCHS = [each for each in TORCH_FUNCTIONS if type(each) is BuiltinFunctionType or package_of(each) == "torch"]
_OTHERS = (math.ceil, math.floor, math.prod, math.sqrt, math.isqrt, torch.is_tensor, torch.Tensor)
_PURE = {id(each) for each in (*BUILT_IN, *_OTHERS, *_TORCHS, *FUNCTIONS.values())}
_EINOPS = {("einops", "rearrange"), ("einops", "repeat")}
_CONSTANTS = NUMBERS | {torch.dtype, torch.memory_format}
_MOST_FUNCTIONS = 64  # each for one object; objects that hold each other would never end
_FROM_CLASS = "\0"  # stands for an attribute that an object takes from its class


class Reads:
    """The attributes that a pure function reads of one object, such as its `self`."""

    def __init__(self, kind: type) -> None:
        self.kind: Any = kind
        self.names: dict[str, Any] = {}  # each with what stands for it if the object has none of its own
        self.inner: dict[str, Reads] = {}  # of the objects that it holds
        self.is_called = False  # as a module
        self.layers: tuple[str, ...] | None = None  # their names, if it is run as a `Sequential`

    def state(self, owner: Any) -> list[Any]:
        """Their values now. Unless all are plain, the function is not pure for this object."""
        if type(owner) is not self.kind or (self.is_called and not only_runs_forward(owner)):
            return [MISSING]
        if self.layers is not None and self.layers != layer_names(owner):
            return [MISSING]
        state = [*map(owner.__dict__.get, self.names, self.names.values())]
        for name, reads in self.inner.items():
            state += reads.state(_held(owner, name))
        return state


class Purity:
    """`holds` while each of `names` keeps its value, and while `state` gives plain values.

    `owner` is the `self` of some call to a method. It is not kept, and others of its class may take its place.
    """

    def __init__(self, function: Any, owner: Any = MISSING) -> None:
        self.names: list[tuple[Callable[[], Any], Any]] = []  # how to look each up, and its value
        self.sites: set[str] = set()  # the kinds that its code has
        self.of_self = None if owner is MISSING else Reads(type(owner))
        self.of_named: list[tuple[Any, Reads]] = []  # objects that it has as globals, or closes over
        self._read: list[tuple[FunctionType, Reads | None]] = []
        reads = self.of_self
        if type(function) is MethodType and reads is None:
            function, owner, reads = function.__func__, function.__self__, self._reads_of(function.__self__)
        self.holds = type(function) is FunctionType and self._is_pure_function(function, owner, reads)

    def state(self, owner: Any) -> list[Any]:
        state = self.of_self.state(owner) if self.of_self else []
        for named, reads in self.of_named:
            state += reads.state(named)
        return state

    def _noted(self, look_up: Callable[..., Any], *arguments: Any) -> Any:
        value = look_up(*arguments)
        self.names.append((partial(look_up, *arguments), value))
        return value

    def _reads_of(self, named: Any) -> Reads:
        if not any(each is named for each, _ in self.of_named):
            self.of_named.append((named, Reads(type(named))))
        return next(reads for each, reads in self.of_named if each is named)

    # Functions

    def _is_pure(self, value: Any) -> bool:
        if type(value) is tuple:
            return all(map(self._is_pure, value))
        if id(value) in _PURE or type(value) in _CONSTANTS:
            return True
        if type(value) is not FunctionType:
            return False
        return (package_of(value), value.__name__) in _EINOPS or self._is_pure_function(value, MISSING, None)

    def _is_pure_function(self, function: FunctionType, owner: Any, reads: Reads | None) -> bool:
        """With `reads`, its first parameter is `owner`."""
        if (function, reads) in self._read:
            return True
        self._read.append((function, reads))
        code = self._noted(getattr, function, "__code__")
        defaults = function.__defaults__ and self._noted(getattr, function, "__defaults__")  # or no call leaves one out
        named = self._noted(getattr, function, "__kwdefaults__") if code.co_kwonlyargcount else None
        if not self._is_pure((defaults, *[self._noted(named.get, name, MISSING) for name in named or ()])):  # type: ignore[union-attr]
            return False
        if len(self._read) > _MOST_FUNCTIONS or (reads and not (code.co_argcount and _is_usual(owner))):
            return False
        if function is torch.nn.Sequential.forward and reads:
            reads.layers = layer_names(owner)
            in_order = self._noted(getattr, reads.kind, "__iter__") is torch.nn.Sequential.__iter__
            return in_order and all(self._is_pure_use(owner, reads, [name], True) for name in reads.layers)
        for reading in map(bytecode.read, bytecode.with_nested(code)):
            self.sites |= {site.kind for site in reading.sites.values()}
            if reading.reaches_out or not reading.attributes <= OF_TENSORS:
                return False
            if not all(self._is_pure_path(function, owner, reads, reading, path) for path in set(reading.paths)):
                return False
        return True

    def _is_pure_path(
        self, function: FunctionType, owner: Any, reads: Reads | None, reading: Reading, path: Path
    ) -> bool:
        (name, *attributes), code = path, function.__code__
        called = [site.target for site in reading.sites.values() if site.kind == "call" and not site.is_computed]
        is_only_called = called.count((path,)) == reading.paths.count(path)
        if path in reading.global_paths:
            value = self._noted(function.__globals__.get, name, MISSING)
            value = self._noted(vars(builtins).get, name, MISSING) if value is MISSING else value
        elif name in code.co_freevars and function.__closure__:
            value = self._noted(_contents, function.__closure__[code.co_freevars.index(name)])
        elif reads and name == code.co_varnames[0]:
            return self._is_pure_use(owner, reads, attributes, is_only_called)
        else:
            return OF_TENSORS.issuperset(attributes)
        while type(value) is ModuleType and attributes:
            value = self._noted(vars(value).get, attributes.pop(0), MISSING)
        if attributes or isinstance(value, torch.nn.Module):
            return self._is_pure_use(value, self._reads_of(value), attributes, is_only_called)
        return self._is_pure(value)

    # Objects

    def _is_pure_use(self, owner: Any, reads: Reads, attributes: Sequence[str], is_only_called: bool) -> bool:
        """For a path that goes on from an object. The object itself may only be called, and only if it is a module."""
        if not _is_usual(owner):
            return False
        if not attributes:
            reads.is_called = True
            is_module = self._noted(getattr, reads.kind, "__call__") is torch.nn.Module.__call__
            return is_only_called and is_module and self._is_pure_use(owner, reads, ["forward"], True)
        name, *others = attributes
        self._noted(getattr, reads.kind, name, MISSING)
        inherited: Any = inspect.getattr_static(reads.kind, name, MISSING)
        if inherited is not MISSING:
            reads.names[name] = _FROM_CLASS
            if type(inherited) is FunctionType:
                return not others and self._is_pure_function(inherited, owner, reads)
            return not others and self._is_pure(inherited.__func__ if type(inherited) is staticmethod else inherited)
        if _is_usual(held := _held(owner, name)):
            return self._is_pure_use(held, reads.inner.setdefault(name, Reads(type(held))), others, is_only_called)
        reads.names[name] = MISSING
        return OF_TENSORS.issuperset(others)


def _is_usual(value: Any) -> bool:
    """Whether it is an object whose attributes are those in its `__dict__` and on its class."""
    kind: Any = type(value)
    if isinstance(value, (torch.Tensor, Wrapper, type, FunctionType, tuple, list, dict)):
        return False
    is_plain = kind.__getattribute__ is object.__getattribute__ or kind is SimpleNamespace
    return is_plain and hasattr(value, "__dict__")


def _held(owner: Any, name: str) -> Any:
    if name in owner.__dict__:
        return owner.__dict__[name]
    return submodule(owner, name) if isinstance(owner, torch.nn.Module) else None


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it has no value yet
        return MISSING
