"""Finds where a program has given torch's moves a meaning of its own, which stand-ins would not follow."""

from collections.abc import Iterable
from types import MethodDescriptorType
from typing import Any

import torch

from ..compat.stand_ins import function_modes, has_function_modes
from .torch_calls import CALLS, LIKE_ANOTHER

METHODS = frozenset(name for name in (*CALLS, *LIKE_ANOTHER) if hasattr(torch.Tensor, name))  # that stand-ins replace
ON_TENSOR = vars(torch.Tensor)  # has a method only if it is written in Python, or has been patched


def package_of(function: Any) -> str:
    """Where a Python function was written. `functools.wraps` would give a wrapper the `__module__` of another."""
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


def is_patched(names: Iterable[str]) -> bool:
    """Whether one of these methods of `torch.Tensor` is not torch's own."""
    for name in names:
        if name in ON_TENSOR and type(method := ON_TENSOR[name]) is not MethodDescriptorType:  # noqa: SIM102
            if package_of(method) != "torch":
                return True
    return False


def has_foreign_mode() -> bool:
    """Whether a `TorchFunctionMode` is on that is neither torch's own nor this library's."""
    return has_function_modes() and any(
        type(mode).__module__.partition(".")[0] not in ("torch", "lucid_triton") for mode in function_modes()
    )
