"""The launches behind a call, found without any data."""

import functools
from dataclasses import dataclass, replace

import torch

from ..maps import IndexMap, Layout, Transfer
from ..runtime.launch import ALIGNMENT
from ..runtime.memory import result_strides
from .plans import Plan, lowered


@dataclass(frozen=True)
class Task:
    """One of `IndexMap.parts` between two layouts: what a config is chosen for."""

    index_map: IndexMap
    dtype: torch.dtype
    src: Layout
    dst: Layout
    in_place: bool = False

    @classmethod
    def of(cls, plan: Plan) -> "Task":
        return cls(plan.index_map, plan.dtype, *plan.layouts, bool(plan.transfer and plan.transfer.in_place))

    @functools.cached_property
    def transfer(self) -> Transfer:
        return replace(lowered(self.index_map, self.src, self.dst, self.dtype), in_place=self.in_place)

    @property
    def direction(self) -> str:
        return "gradient" if self.index_map.transposed else "forward"


def tasks_of(index_map: IndexMap, source: torch.Tensor) -> list[Task]:
    """Forward, then the gradient where the dtype has one, from an upstream gradient laid out like the result."""
    differentiable = source.is_floating_point() or source.is_complex()
    tasks = []
    for part in index_map.parts + (index_map.transpose.parts if differentiable else ()):
        strides = result_strides(part, source)
        result = torch.empty_strided(part.result_shape, strides, dtype=source.dtype, device="meta")
        tasks.append(Task(part, source.dtype, layout_of(source), layout_of(result)))
        source = result
    return tasks


def layout_of(tensor: torch.Tensor) -> Layout:
    """A meta tensor is taken to have aligned storage."""
    size = tensor.element_size()
    address = int(tensor.storage_offset()) * size if tensor.is_meta else tensor.data_ptr()
    return Layout(tuple(tensor.shape), tensor.stride(), address % ALIGNMENT // size)
