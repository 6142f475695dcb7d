"""What a plan knows of a tensor: everything but its values and its address."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..compat.eager import is_lazy_zeros
from ..maps import CONTIGUOUS, Format, IndexMap, Layout, Map, Shape
from ..maps.layouts import cloned_strides, extent
from ..runtime import launch
from ..runtime.launch import ALIGNMENT

MOST_RECORDED = 32  # tensors of a call that can have a template, whose sizes must not be hashed
_MISALIGNED = ALIGNMENT - 1


class Operand(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype
    device: torch.device
    misalignment: int = 0  # bytes from the last multiple of 16 to the first element
    lazy: bool = False  # its memory does not hold its values: a conjugate or negative view, or torch's lazy zeros

    @staticmethod
    def new(
        shape: Shape,
        dtype: torch.dtype,
        device: torch.device,
        format: Format = CONTIGUOUS,
        sources: Sequence["Operand"] = (),
    ) -> "Operand":
        """A tensor that a plan will allocate. `format` may follow the `sources`."""
        if math.prod([size or 1 for size in shape]) * dtype.itemsize >= 2**63:
            raise ValueError(f"the result, of shape {tuple(shape)}, is too large to address")
        return Operand(tuple(shape), format.strides(shape, sources), dtype, device)

    @staticmethod
    def like(result: IndexMap, sources: Sequence["Operand"]) -> "Operand":
        """The same for an identity map."""
        dtype = getattr(torch, str(result.dtype))
        return Operand.new(result.shape, dtype, sources[0].device, result.result_format, sources)

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides, self.misalignment // self.dtype.itemsize)

    @property
    def empty(self) -> bool:
        return 0 in self.shape

    @property
    def reach(self) -> int:
        """Bytes of storage that it needs, from its first element on."""
        return 0 if self.device.type == "meta" else extent(self.shape, self.strides) * self.dtype.itemsize

    @property
    def direct(self) -> bool:
        """Whether kernels, or the CPU path, can use its memory as it is."""
        return not (self.lazy or self.misalignment % self.dtype.itemsize) and launch.home(self.device) == self.device

    def copied(self) -> "Operand":
        """A copy that is `direct`."""
        return Operand(self.shape, cloned_strides(self.shape, self.strides), self.dtype, launch.home(self.device))

    def allocate(self, device: torch.device) -> torch.Tensor:
        """An uninitialised tensor like this one, misaligned as it is."""
        layout = self.layout
        storage = torch.empty(layout.span[1], dtype=self.dtype, device=device)
        return storage.as_strided(layout.shape, layout.strides, layout.offset)


Operands = tuple[Operand, ...]
Tensors = Sequence[torch.Tensor]


def results_of(linear_map: Map, sources: Operands) -> Operands:
    """What a call without `out=` allocates."""
    outputs, alike, results = linear_map.outputs, dict[Any, Operand](), []
    for number, m in enumerate(outputs):
        if m.result_format.rule != "fixed":
            results.append(Operand.like(m, [sources[n] for n in linear_map.sources_of([number])]))
        elif len(outputs) <= MOST_RECORDED:
            results.append(Operand.like(m, sources))
        else:  # among many, shapes come again
            key = m.shape, m.dtype, m.format
            results.append(alike.get(key) or alike.setdefault(key, Operand.like(m, sources)))
    return tuple(results)


def fields_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """The fields of the tensor's `Operand`. As a cache key they equal it, and cost less to make."""
    address, dtype = tensor.data_ptr(), tensor.dtype
    lazy = (
        tensor.is_neg()
        or (dtype.is_complex and tensor.is_conj())
        or (not address and is_lazy_zeros(tensor) and not tensor.is_meta)
    )
    return tensor.shape, tensor.stride(), dtype, tensor.device, address & _MISALIGNED, lazy


def operand(fields: tuple[Any, ...]) -> Operand:
    return Operand(tuple(fields[0]), *fields[1:])


def require_fit(out: Operand | torch.Tensor, result: Operand | torch.Tensor) -> None:
    if tuple(out.shape) != tuple(result.shape):
        raise ValueError(f"out has shape {tuple(out.shape)}, and the result has shape {tuple(result.shape)}")
    if out.dtype != result.dtype:
        raise TypeError(f"out has dtype {out.dtype}, and the result has dtype {result.dtype}")
    if out.device != result.device:
        raise ValueError(f"out is on device {out.device}, and the input is on {result.device}")


def require_storage(tensor: torch.Tensor, reach: int | None = None) -> None:
    """A view can outlive its memory: FSDP, for one, shrinks a parameter's storage to nothing between uses."""
    reach = operand(fields_of(tensor)).reach if reach is None else reach
    held, needed = tensor.untyped_storage().nbytes(), tensor.storage_offset() * tensor.itemsize + reach
    if reach and held < needed and not is_lazy_zeros(tensor):
        raise ValueError(
            f"a tensor of shape {tuple(tensor.shape)} needs {needed} bytes of storage, and its storage has {held}; "
            "it has been freed or resized"
        )
