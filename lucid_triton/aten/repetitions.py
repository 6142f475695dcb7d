"""Repetitions, and nearest upsampling with its gradient."""

import struct
from typing import Any

import torch

from ..maps import CONTIGUOUS, KEEP_CHANNELS_LAST, IndexMap, Repeat
from ..maps.ragged import PerElement
from ..ops import repetition
from ..ops.arguments import index, indices, integer, is_sequence
from . import verdicts
from .refusals import FLOATS, INVALID, axis_of, dimension, require, require_dtype, usual_dtype
from .sizes import REPEATED, RESIZED, TILED
from .table import OPERATORS, Operator, add, always, gradient_of, operator

_FLOAT_INDICES = 2**22  # up to here, an index times a float32 reciprocal stays within half a step of the quotient
_REPEAT: dict[str, Any] = {"kind": "repeat", "has_our_gradient": True}


@operator(accept=usual_dtype, size=TILED, is_fast=verdicts.tile, **_REPEAT)
def tile(m: IndexMap, dims: Any) -> IndexMap:
    return repetition.tile(m, indices("dims", dims, least=0), interleave=False)


@operator(accept=usual_dtype, size=TILED, is_fast=verdicts.tile, **_REPEAT)
def repeat(m: IndexMap, repeats: Any) -> IndexMap:
    counts = indices("sizes", repeats, least=0)
    if len(counts) < m.rank:
        raise ValueError(f"sizes must have at least {m.rank} entries, one per axis, not {repeats!r}; tile takes fewer")
    return repetition.tile(m, counts, interleave=False)


def _check_interleave(m: IndexMap, repeats: Any, dim: Any = None, output_size: Any = None) -> None:
    dimension("repeat_interleave", dim, m.shape)


def _accept_interleave(tensor: torch.Tensor, repeats: Any, dim: Any = None, output_size: Any = None) -> tuple[Any, ...]:
    require_dtype(tensor)
    require(dim is None or tensor.ndim, INVALID)
    if isinstance(repeats, torch.Tensor):
        usual = repeats.dtype in (torch.int32, torch.int64) and repeats.ndim <= 1 and repeats.device == tensor.device
        require(usual, "its counts are not a vector of integers on the input's device")
        repeats = int(repeats) if repeats.numel() == 1 and repeats.is_cpu else PerElement(repeats, output_size)
    return repeats, dim, output_size


@operator(
    "repeat_interleave.self_int",
    check=_check_interleave,
    accept=_accept_interleave,
    size=REPEATED,
    is_fast=verdicts.interleave,
    **_REPEAT,
)
def repeat_interleave(m: IndexMap, repeats: Any, dim: Any = None, output_size: Any = None) -> Any:
    axis = None if dim is None else axis_of(m, dim)
    if isinstance(repeats, PerElement):
        return repetition.repeat(m, repeats, axis)  # type: ignore[arg-type]
    result = repetition.repeat(m, indices("repeats", repeats), axis)
    size = result.shape[axis or 0]
    if output_size is not None and integer("output_size", index(output_size)) != size:
        raise ValueError(f"output_size is {output_size!r}, and repeats={repeats!r} gives {size}")
    return result


add(OPERATORS["repeat_interleave.self_int"], name="repeat_interleave.self_Tensor", spellings=(), is_fast=None)


# Upsampling


def _upsample(m: IndexMap, size: Any, scales: Any, exact: bool) -> IndexMap:
    """Nearest upsampling of the axes after the first two. A scale decides what is read, where torch is given one."""
    count = m.rank - 2
    if not 1 <= count <= 3:
        raise ValueError(f"the input must have 3 to 5 axes, not {m.rank}")
    sizes, scales = (value if is_sequence(value) else [value] * count for value in (size, scales))
    if len(sizes) != count or len(scales) != count:
        raise ValueError(f"size {size!r} and scale_factor {scales!r} must have {count} entries, one per spatial axis")
    for axis, wanted, scale in zip(range(2, m.rank), sizes, scales, strict=True):
        length = m.shape[axis]
        factor = int(scale) if scale else integer("size", wanted) // max(length, 1)
        whole = factor >= 1 and length > 0 and (not scale or scale == factor)
        if not whole or (wanted is not None and wanted != length * factor):
            raise ValueError(
                f"only nearest upsampling by whole factors is an index map, and axis {axis} goes from {length} "
                + (f"by {scale}" if wanted is None else f"to {wanted}")
            )
        if factor > 2 and (length * factor > _FLOAT_INDICES or (not exact and _rounds_down(factor))):
            raise ValueError(
                f"torch's float32 indices are off by one in places when axis {axis} goes from {length} by {factor}; "
                "repeat_interleave is exact"
            )
        m = m.then(Repeat(axis, factor))
    return m


def _rounds_down(factor: int) -> bool:
    """Whether some multiple of `factor`, times its reciprocal in float32, falls short. The first such factor is 41."""
    return factor > 40 and struct.unpack("f", struct.pack("f", 1 / int(factor)))[0] * int(factor) < 1 - 2**-25


def _add_upsampling(name: str, count: int, exact: bool) -> None:
    def stages(m: IndexMap, size: Any, *scales: Any) -> IndexMap:
        """Takes both of ATen's forms: a scale for each axis, or one list of them."""
        return _upsample(m, size, scales[0] if len(scales) == 1 else (*scales, None, None, None)[: m.rank - 2], exact)

    def accept(tensor: torch.Tensor, size: list[int], *scales: float | None) -> tuple[Any, ...]:
        require_dtype(tensor, FLOATS | {torch.uint8})
        require(tensor.ndim == count + 2 and len(size) == count, INVALID)
        return size, [*scales, None, None, None][:count]

    def accept_gradient(gradient: torch.Tensor, size: list[int], shape: list[int], *scales: Any) -> tuple[Any, ...]:
        require_dtype(gradient, FLOATS)
        return shape, *accept(gradient, size, *scales)

    forward = Operator(name, stages, always(KEEP_CHANNELS_LAST), spellings=(name,), accept=accept, size=RESIZED)
    add(forward, kind="upsampling", is_fast=verdicts.upsample)
    backward = Operator(
        f"{name}_backward", gradient_of(stages), always(KEEP_CHANNELS_LAST if count == 2 else CONTIGUOUS)
    )
    add(backward, kind="upsampling gradient", accept=accept_gradient, is_fast=verdicts.upsample_backward)


for _count in (1, 2, 3):
    _add_upsampling(f"upsample_nearest{_count}d", _count, exact=False)
    _add_upsampling(f"_upsample_nearest_exact{_count}d", _count, exact=True)
