"""Between torch tensors and what users hold: lists, NumPy arrays, arguments, and the names of dtypes and devices."""

import enum
import math
from typing import Any

import numpy as np
import torch

from ..base.dtypes import to_dtype as to_dtype
from ..compat.eager import is_eager
from ..engine.operands import require_storage
from ..ops.arguments import axis_index

_MOST_ARGUMENTS = 1024  # elements of an array that is passed as an argument
_NARROWED = {torch.float64: torch.float32, torch.complex128: torch.complex64}


class Wrapper:
    """The base of `Tensor` that holds its torch tensor."""

    __slots__ = ("__weakref__", "_torch")
    _torch: torch.Tensor


def names_dtype(value: Any) -> bool:
    return isinstance(getattr(torch, value, None) if isinstance(value, str) else value, torch.dtype | np.dtype | type)


def to_device(device: Any) -> torch.device:
    """None is CUDA where there is one, and "gpu" means "cuda"."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        found = torch.device(device.replace("gpu", "cuda") if isinstance(device, str) else device)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be 'cpu', 'gpu', or another that torch knows, not {device!r}") from None
    if found.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device is {device!r}, but torch finds no CUDA device on this machine")
    return found


def from_host(data: Any, dtype: torch.dtype | None = None, narrow: bool = True) -> torch.Tensor:
    """A copy on the CPU. A NumPy array keeps its dtype, and Python floats give float32 if `narrow`."""
    try:
        array = np.array(data, np.uint64 if dtype == torch.uint64 and isinstance(data, list | tuple) else None)
    except ValueError as error:
        raise ValueError(f"data must be rectangular: {error}") from None
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise TypeError(f"data must be numbers of at most 64 bits, but NumPy reads it as {array.dtype}")
    # By name, so that the byte order is this machine's and each size has the one C type that torch expects.
    tensor = torch.from_numpy(array.astype(array.dtype.name, copy=False).view(array.dtype.name))
    if dtype is None and narrow and not _is_numpy(data):
        dtype = _NARROWED.get(tensor.dtype)
    return tensor if dtype is None else tensor.to(dtype)


def _is_numpy(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, np.ndarray | np.generic)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Shares a CPU tensor's memory. The floats that NumPy lacks widen, exactly, to float32 or complex64."""
    if tensor.is_complex() and tensor.element_size() < 8:
        tensor = tensor.to(torch.complex64)
    elif tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.float16:
        tensor = tensor.float()
    return tensor.numpy(force=True)


def plain(value: Any) -> Any:
    """Arguments as Python's own numbers and tuples, from NumPy's, torch's and a `Tensor`."""
    if isinstance(value, (list, tuple, range)):
        return tuple(plain(item) for item in value)
    if isinstance(value, enum.Enum) and isinstance(value, (int, float, str)):
        return plain(value.value)
    if isinstance(value, (np.longdouble, np.clongdouble)):
        return float(value) if isinstance(value, np.longdouble) else complex(value)
    if isinstance(value, Wrapper):
        value = value._torch
    if not isinstance(value, (torch.Tensor, np.ndarray, np.generic)):
        return value
    if math.prod(value.shape) > _MOST_ARGUMENTS:
        raise TypeError(f"an argument must be a number or a few integers, not an array of shape {tuple(value.shape)}")
    if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise TypeError("an argument requires a gradient, which only the input can have; detach it")
    if is_eager(value):
        require_storage(value)  # type: ignore[arg-type]
    return plain(value.tolist())


def axis_order(rank: int, positional: tuple[Any, ...], axes: Any) -> Any:
    """The arguments of a `transpose` method, as `ops.transpose` takes them."""
    if positional and axes is not None:
        raise TypeError(f"give the axes once, not as both {positional!r} and axes={axes!r}")
    if len(positional) != 2:
        return plain((positional[0] if len(positional) == 1 else positional) if positional else axes)
    order = list(range(rank))
    first, second = (axis_index("axis", plain(axis), rank) for axis in positional)
    order[first], order[second] = second, first
    return order
