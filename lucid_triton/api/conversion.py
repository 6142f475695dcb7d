"""Between torch tensors and what users hold: lists, NumPy arrays, and the names of dtypes and devices."""

from typing import Any

import numpy as np
import torch

_PYTHON_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float32, complex: torch.complex64}
_NARROWED = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def to_dtype(dtype: Any) -> torch.dtype:
    """From a torch dtype, its name, a NumPy dtype, or bool, int, float or complex."""
    if isinstance(dtype, type) and dtype in _PYTHON_DTYPES:
        return _PYTHON_DTYPES[dtype]
    is_numpy = isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic))
    name = np.dtype(dtype).name if is_numpy else dtype
    found = getattr(torch, name, None) if isinstance(name, str) else name
    if not isinstance(found, torch.dtype):
        raise TypeError(f"dtype must be a torch or NumPy dtype, or the name of one, not {dtype!r}")
    return found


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


def from_host(data: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A copy on the CPU. A NumPy array keeps its dtype, and Python floats give float32."""
    try:
        array = np.array(data)
    except ValueError as error:
        raise ValueError(f"data must be rectangular: {error}") from None
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise TypeError(f"data must be numbers of at most 64 bits, but NumPy reads it as {array.dtype}")
    # By name, so that the byte order is this machine's and each size has the one C type that torch expects.
    tensor = torch.from_numpy(array.astype(array.dtype.name, copy=False).view(array.dtype.name))
    if dtype is None and not isinstance(data, np.ndarray | np.generic):
        dtype = _NARROWED.get(tensor.dtype)
    return tensor if dtype is None else tensor.to(dtype)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Shares a CPU tensor's memory. The floats that NumPy lacks widen, exactly, to float32 or complex64."""
    if tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    elif tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.float16:
        tensor = tensor.float()
    return tensor.numpy(force=True)
