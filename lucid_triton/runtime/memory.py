"""How results are laid out, and whether tensors share memory."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..maps import IndexMap, Shape


def result_strides(index_map: IndexMap, source: torch.Tensor) -> Shape:
    """Contiguous, unless the map names an order of axes, or keeps the source's order or channels-last format."""
    shape = index_map.result_shape
    if index_map.keeps_order:
        return torch.empty_strided(shape, source.stride(), device="meta").clone().stride()
    order = list(range(len(shape)))
    if index_map.order is not None and not index_map.transposed:
        order = list(index_map.order)
    elif index_map.keeps_format and is_channels_last(source):
        order = [0, *order[2:], 1]
    step: Any = 1  # symbolic under tracing
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis], step = step, step * torch.sym_max(shape[axis], 1)
    return tuple(strides)


def is_channels_last(tensor: torch.Tensor) -> bool:
    """torch's own test, which also takes in views with gaps."""
    if tensor.dim() not in (4, 5):
        return False
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):  # this version takes symbolic sizes, and imports sympy
        return torch._prims_common.suggest_memory_format(tensor) != torch.contiguous_format
    layout = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
    return torch.ops.aten.is_strides_like_format(tensor, layout)


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """True unless each axis clearly steps over all the faster ones."""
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
    last = sum(stride * (size - 1) for stride, size in zip(tensor.stride(), tensor.shape, strict=True))
    return tensor.data_ptr() + (last + 1) * tensor.element_size()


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
