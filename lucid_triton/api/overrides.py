"""Where a program has given torch's moves a meaning of its own, by a patch or by a mode."""

import ast
import functools
import inspect
import re
import textwrap
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import torch

from ..compat.dynamo import runs_while_compiling
from ..compat.stand_ins import dispatch_modes, function_modes, has_modes
from .functions import FUNCTIONS
from .stand_in import TENSOR_METHODS, TORCH_FUNCTIONS, StandIn

_ON_TENSOR = vars(torch.Tensor)  # has a method only if it is written in Python, or has been patched
_MEMBERS = _ON_TENSOR.values()
_CLASSES = {name: StandIn for name in FUNCTIONS if name in vars(StandIn)} | TENSOR_METHODS  # that answer each method
_OURS = {name: vars(kind)[name] for name, kind in _CLASSES.items()}
_is_compiling = torch.compiler.is_dynamo_compiling
_members_followed: list[Any] = []
_patches: dict[str, Any] = {}


def package_of(function: Any) -> str:
    """Where a Python function was written. `functools.wraps` would give a wrapper the `__module__` of another."""
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


@runs_while_compiling
def follow_patches() -> bool:
    """Gives stand-ins the patches that `torch.Tensor` has on its moves, and says whether there are any.

    A patch that goes on to call torch's own method comes back through `__torch_function__`.
    """
    global _members_followed, _patches
    if (members := [*_MEMBERS]) != _members_followed:
        patches = {name: _ON_TENSOR[name] for name in _OURS if name in _ON_TENSOR and not _is_torchs(name)}
        for name in patches.keys() | _patches.keys():
            setattr(_CLASSES[name], name, _calling(patches[name]) if name in patches else _OURS[name])
        # torch's methods in Python report themselves by whatever now has their name.
        TORCH_FUNCTIONS.update({patch: name for name, patch in patches.items() if type(patch) is FunctionType})
        _members_followed, _patches = members, patches
    return bool(_patches)


def _calling(patch: Any) -> Any:
    """torch's compiler would take the patch itself for a method that the class has not overridden."""
    return lambda x, /, *arguments, **keywords: patch(x, *arguments, **keywords)


def _is_torchs(name: str) -> bool:
    method = _ON_TENSOR[name]
    if type(method) in (MethodDescriptorType, WrapperDescriptorType):
        return method.__name__ == name or (name, method.__name__) == ("__neg__", "neg")
    return package_of(method) == "torch"


def has_foreign_mode() -> bool:
    """Whether a mode of the program's own is on that may change an op. A dispatch mode that only lists operators sees
    ours, as it would any other."""
    if _is_compiling():  # which leaves a call under a dispatch mode uncompiled
        return bool([1 for mode in function_modes() if _is_foreign(mode)])
    if not has_modes():
        return False
    handlers = [type(mode).__torch_dispatch__ for mode in dispatch_modes() if _is_foreign(mode)]
    return any(map(_is_foreign, function_modes())) or not all(map(_only_lists, handlers))


def _is_foreign(mode: Any) -> bool:
    return type(mode).__module__.partition(".")[0] not in ("torch", "lucid_triton")


@functools.lru_cache(64)
def _only_lists(handler: Any) -> bool:
    """Whether it returns `function(*args, **kwargs)`, and does nothing else with those arguments or that result."""
    handler = inspect.unwrap(handler, stop=lambda each: package_of(each) != "torch")
    if package_of(handler) == "torch":
        return True
    try:
        _, function, _, args, kwargs = inspect.signature(handler, follow_wrapped=False).parameters
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(handler.__code__))).body
    except (OSError, AttributeError, ValueError, SyntaxError):
        return False
    lines = ast.unparse(definition.body).splitlines()  # type: ignore[attr-defined]
    call = rf"{function}\(\*{args}, \*\*{kwargs}( or {{}})?\)"
    result = next((found[1] for line in lines if (found := re.fullmatch(rf" *(\w+) = {call}", line))), kwargs)
    usual = rf" *(return ({call}|{result})|{result} = {call}|if {kwargs} is None:|{kwargs} = ({kwargs} or )?{{}})"
    unusual = rf"\b(return|{args}|{kwargs}|{result})\b|\b{function}( :?=|\()"
    return all(re.fullmatch(usual, line) or not re.search(unusual, line) for line in lines)
