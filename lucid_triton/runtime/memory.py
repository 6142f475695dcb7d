"""Whether tensors share memory."""

from types import SimpleNamespace

import numpy as np
import torch

from ..maps.layouts import extent


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """True unless each axis clearly steps over all the faster ones."""
    if tensor.is_contiguous():
        return False
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return tensor.numel() > 0
        reach += stride * (size - 1)
    return False


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether the two share a byte. Views that interleave without touching do not."""
    if a.is_meta or not a.numel() or not b.numel():
        return False
    if _end(a) <= b.data_ptr() or _end(b) <= a.data_ptr():
        return False
    try:
        return np.shares_memory(_outline(a), _outline(b), max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _end(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() + extent(tensor.shape, tensor.stride()) * tensor.element_size()


def _outline(tensor: torch.Tensor) -> np.ndarray:
    """An array over the tensor's addresses, for NumPy to reason about and never to read."""
    size = tensor.element_size()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{size}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
