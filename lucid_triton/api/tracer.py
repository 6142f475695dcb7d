"""The stand-in for a tensor while a function is traced into one index map."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch

from ..maps import IndexMap
from ..ops import OPS, arguments, reordering, repetition
from .conversion import axis_order, plain

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"
_OTHER_USES = "neg pos abs invert lt le gt ge eq ne getitem setitem iter bool int float index array"


@dataclass(frozen=True, eq=False)
class Tracer:
    """It has a shape and no values. Its methods mean what they mean on a `Tensor`."""

    index_map: IndexMap
    dtype: torch.dtype
    device: torch.device

    shape = property(lambda self: self.index_map.shape)
    ndim = property(lambda self: self.index_map.rank)
    size = property(lambda self: math.prod(self.shape))
    T = property(lambda self: self.applying(reordering.transpose))
    mT = property(lambda self: self.swapaxes(-2, -1))

    def __len__(self) -> int:
        return self.index_map.shape[0]

    def following(self, index_map: IndexMap) -> "Tracer":
        return replace(self, index_map=index_map)

    def applying(self, op: Callable[..., IndexMap], *arguments: Any) -> "Tracer":
        return self.following(op(self.index_map, *plain(arguments)))

    def transpose(self, *order: Any, axes: Any = None) -> "Tracer":
        return self.applying(reordering.transpose, axis_order(self.ndim, order, axes))

    def permute(self, *order: Any, dims: Any = None) -> "Tracer":
        return self.applying(reordering.transpose, _joined(order, dims))

    def swapaxes(self, dim0: int, dim1: int) -> "Tracer":
        return Tracer.transpose(self, dim0, dim1)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _refuse(f".{name}")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        method = {torch.transpose: cls.swapaxes, torch.permute: cls.permute}.get(function)
        if method is None:
            _refuse(f"torch's {getattr(function, '__name__', function)}")
        return method(*args, **(kwargs or {}))  # type: ignore[operator]


class TorchTracer(Tracer):
    """Stands in for a `torch.Tensor`, some of whose methods share a name with `Tensor`'s and mean something else."""

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.index_map.rank

    def transpose(self, *order: Any, axes: Any = None, **dims: int) -> Tracer:
        return self.swapaxes(*order, **dims) if dims else super().transpose(*order, axes=axes)

    def tile(self, *sizes: Any, dims: Any = None) -> Tracer:
        return self.applying(OPS["tile"].positional, _joined(sizes, dims), False)

    def repeat(self, *sizes: Any, repeats: Any = None) -> Tracer:
        counts = arguments.integers("repeats", plain(_joined(sizes, repeats)))
        if len(counts) < self.ndim:
            raise ValueError(f"repeats must have at least {self.ndim} entries, as in torch, not {counts}")
        return self.tile(counts)

    def repeat_interleave(self, repeats: int, dim: int | None = None, *, output_size: int | None = None) -> Tracer:
        result = self.applying(repetition.repeat, repeats, dim)
        if output_size not in (None, result.shape[dim or 0]):
            raise ValueError(f"output_size is {output_size}, and the result has {result.shape[dim or 0]}")
        return result

    def roll(self, shifts: Any, dims: Any = None) -> Tracer:
        return self.applying(reordering.roll, shifts, dims)

    def flip(self, *axes: Any, dims: Any = None) -> Tracer:
        return self.applying(reordering.flip, _joined(axes, dims))


def _joined(positional: tuple[Any, ...], keyword: Any) -> Any:
    """`f(1, 2)`, `f((1, 2))` and `f(keyword=(1, 2))` alike."""
    return (positional[0] if len(positional) == 1 else positional) if positional else keyword


def _refuse(what: str) -> NoReturn:
    raise TypeError(
        f"{what} cannot be fused. A fused function may apply only this library's "
        f"{', '.join(name for name, op in OPS.items() if not op.listed)}; do anything else outside it"
    )


for _name in (*_OPERATORS.split(), *(f"r{name}" for name in _OPERATORS.split()), *_OTHER_USES.split()):
    setattr(Tracer, f"__{_name}__", lambda self, *_, _what=f"__{_name}__", **__: _refuse(_what))
