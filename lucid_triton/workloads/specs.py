"""A tensor described by its shape, dtype and layout."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from ..base.dtypes import name_of
from ..maps.layouts import dense_strides, extent

Shape = tuple[int, ...]
LAYOUT_FIELDS = ("order", "row", "strides", "offset")


@dataclass(frozen=True)
class TensorSpec:
    """It is contiguous unless `order`, `row` or `strides` says otherwise."""

    shape: Shape
    dtype: str
    order: Shape | None = None  # the axes from outermost to innermost in memory
    row: Shape | None = None  # (n, k): a view that starts at column k of rows n long
    strides: Shape | None = None  # any other layout, in elements
    offset: int = 0  # elements of storage before the tensor
    count: int = 1  # how many such tensors there are, one after another in a list

    @classmethod
    def of(cls, shape: Shape, strides: Shape, dtype: torch.dtype, offset: int = 0) -> Self:
        """With these strides, and the same alignment to 16 bytes as `offset` elements have."""
        spec = cls(tuple(shape), name_of(dtype), offset=offset * dtype.itemsize % 16 // dtype.itemsize)
        order = tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] == 1)))
        # A triangle's transfer keeps its two axes even at length 1.
        axes = [axis for axis, size in enumerate(shape) if size != 1 or axis >= len(shape) - 2]
        for dense in spec, replace(spec, order=order):
            if all(strides[axis] == dense.layout[0][axis] for axis in axes):
                return dense
        return replace(spec, strides=tuple(strides))

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    @property
    def layout_fields(self) -> dict[str, Any]:
        """Those that are set."""
        return {field: getattr(self, field) for field in LAYOUT_FIELDS if getattr(self, field)}

    @property
    def layout(self) -> tuple[Shape, int]:
        """The strides and the storage offset."""
        if self.strides is not None:
            return self.strides, self.offset
        parent = (*self.shape[:-1], self.row[0]) if self.row else self.shape
        strides = dense_strides(parent, self.order)
        return strides, self.offset + (self.row[1] * strides[-1] if self.row else 0)

    @property
    def storage_size(self) -> int:
        """The elements of memory that it lies in."""
        shape, (strides, offset) = self.shape, self.layout
        return offset + extent(shape, strides) + (self.row[0] - self.row[1] - shape[-1] if self.row else 0)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.torch_dtype.itemsize

    def empty(self, device: torch.device | str = "cpu") -> torch.Tensor:
        storage = torch.empty(self.storage_size, dtype=self.torch_dtype, device=device)
        return storage.as_strided(self.shape, *self.layout).detach()


def is_addressable(shape: Shape, dtype: torch.dtype) -> bool:
    return math.prod(max(size, 1) for size in shape) * dtype.itemsize < 1 << 63
