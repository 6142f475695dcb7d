"""Pads, and the gradients of those that copy borders."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ..base.dtypes import name_of
from ..compat.operators import constant
from ..compat.rounding import ROUNDED_ONCE_ON_HOST
from ..maps import CONTIGUOUS, KEEP_CHANNELS_LAST, KEEP_ORDER, Format, IndexMap, Number
from ..ops import padding
from ..ops.arguments import indices, is_sequence, number, one_of, single
from ..ops.types import Mode
from . import sizes, verdicts
from .refusals import INEXACT, INVALID, is_channels_last, require, require_dtype
from .table import Operator, add, gradient_of

_MODES: dict[str, Mode] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}
_PARTS = {dtype: dtype.to_real() for dtype in (torch.complex32, torch.complex64, torch.complex128)}
_BORDERS = {"reflect": "reflection", "replicate": "replication"}  # the modes that have operators of their own


def _pad(m: IndexMap, pad: Any, mode: Any = "constant", value: Any = None) -> IndexMap:
    widths = indices("pad", pad)
    count = len(widths) // 2
    if len(widths) % 2 or count > m.rank:
        raise ValueError(f"pad must hold a before and an after for at most {m.rank} axes, last axis first, not {pad!r}")
    mode = one_of("mode", mode, tuple(_MODES))
    value = 0 if value is None else number("value", constant(single(value)))
    if mode != "constant" and value != 0:
        raise ValueError(f"mode {mode!r} takes no value, but it is {value!r}")
    fill = 0 if value != 0 and _only_trims(widths) else _fill(value, getattr(torch, str(m.dtype)))
    pairs = [(widths[2 * i], widths[2 * i + 1]) for i in range(count)]
    for i, (before, after) in enumerate(pairs):
        if (size := m.shape[-1 - i] + before + after) < 0:
            raise ValueError(f"pad {pad!r} gives axis {m.rank - 1 - i} a negative size, {size}")
    return padding.pad(m, pairs, _MODES[mode], fill, axes=[-1 - i for i in range(count)])


def _only_trims(widths: Sequence[int]) -> bool:
    """As one condition, so that a graph is not tied to the sign of each width."""
    trims = True
    for width in widths:
        trims = trims & (width <= 0)  # torch 2.11 cannot compile `&=` here
    return trims


def _fill(value: Any, dtype: torch.dtype) -> Number:
    """torch's fill passes through a double, is cut toward zero for integers, and may narrow by way of float32."""
    part = _PARTS.get(dtype, dtype)
    if isinstance(value, complex):
        return complex(_fill(value.real, part), _fill(value.imag, part)) if dtype.is_complex else value
    value = float(value)
    if dtype == torch.bool:
        return value != 0
    if not math.isfinite(value) or value == 0:
        return value
    if not (dtype.is_floating_point or dtype.is_complex):
        return math.trunc(value)
    if part.itemsize >= 4 or name_of(part) in ROUNDED_ONCE_ON_HOST:
        return value
    spacing = math.ldexp(1, max(math.frexp(value)[1], -125) - 24)
    return math.copysign(round(value / spacing) * spacing, value)


def _format(m: IndexMap, on_cpu: bool, pad: Any, mode: Any = "constant", value: Any = None) -> Format:
    """torch clones what is only trimmed. Its reflect and replicate keep channels-last on the CPU alone."""
    if mode == "constant":
        return KEEP_ORDER if _only_trims(indices("pad", pad)) else KEEP_CHANNELS_LAST
    return KEEP_CHANNELS_LAST if on_cpu and mode != "circular" else CONTIGUOUS


def _gradient_format(m: IndexMap, on_cpu: bool, pad: Any, mode: Any = "constant", value: Any = None) -> Format:
    """torch's gradient of a constant pad is a pad by the negated widths."""
    return _format(m, on_cpu, [-width for width in pad]) if mode == "constant" else CONTIGUOUS


def _border_operator(pad: Any = (), mode: Any = "constant", value: Any = None) -> str:
    return f"{_BORDERS.get(str(mode))}_pad{len(pad) // 2}d" if is_sequence(pad) else ""


def _accept(tensor: torch.Tensor, pad: list[int], mode: str = "constant", value: Any = None) -> None:
    require_dtype(tensor)
    count, shape = len(pad) // 2, tensor.shape
    sides = [(width, shape[-1 - i // 2]) for i, width in enumerate(pad)]
    if mode == "constant":
        within = all(min(pad[2 * i], 0) + min(pad[2 * i + 1], 0) >= -shape[-1 - i] for i in range(count))
        within &= value is None or _holds(tensor.dtype, value)
    else:
        require(min(pad, default=0) >= 0, f"it trims in mode {mode!r}")
        within = mode != "symmetric" and 0 not in shape
        within &= 1 <= count <= 3 and len(shape) - count in (1, 2)
        within &= mode == "replicate" or all(width < size + (mode == "circular") for width, size in sides)
    require(within, "torch refuses it, or has an answer of its own")


def _holds(dtype: torch.dtype, value: float) -> bool:
    """torch checks the range before it rounds."""
    if not math.isfinite(value):
        return True
    limits = torch.finfo(dtype) if dtype in INEXACT else torch.iinfo(dtype)
    return limits.min <= value <= limits.max


_PAD = Operator("pad", _pad, _format, kind="pad", accept=_accept, size=sizes.PADDED)
add(
    _PAD,
    spellings=("pad",),
    under_autocast=_border_operator,
    is_fast=verdicts.pad,
    has_our_gradient=True,
    for_gradient=replace(_PAD, format=_gradient_format),
)


def _accept_constant(tensor: torch.Tensor, pad: list[int], value: Any = 0) -> None:
    exact = isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**24)
    require(exact, "its fill is complex, or an integer that a float may not hold")
    _accept(tensor, pad, "constant", value)


add(
    _PAD,
    name="constant_pad_nd",
    stages=lambda m, pad, value=0: _pad(m, pad, "constant", value),
    format=lambda m, on_cpu, pad, value=0: _format(m, on_cpu, pad),
    spellings=("constant_pad_nd",),
    accept=_accept_constant,
    is_fast=verdicts.constant_pad,
)


def _border_gradient(m: IndexMap, shape: Sequence[int], pad: Any, mode: str, is_last: bool) -> IndexMap:
    """On the CPU it is channels-last if the input was."""
    return gradient_of(_pad)(m, shape, pad, mode).laid_out(KEEP_CHANNELS_LAST if is_last else CONTIGUOUS)


def _add_borders(mode: str, count: int) -> None:
    def accept(tensor: torch.Tensor, pad: list[int]) -> tuple[Any, ...]:
        require(len(pad) == 2 * count, INVALID)
        _accept(tensor, pad, mode)
        return pad, mode

    def accept_gradient(gradient: torch.Tensor, tensor: torch.Tensor, pad: list[int]) -> tuple[Any, ...]:
        require(gradient.dtype == tensor.dtype, INVALID)
        require_dtype(gradient, INEXACT)
        is_last = tensor.is_cpu and is_channels_last(tensor)
        require(not is_last or is_channels_last(gradient), "the input is channels-last and the gradient is not")
        return tuple(tensor.shape), *accept(tensor, pad), is_last

    name = f"{_BORDERS[mode]}_pad{count}d"
    add(_PAD, name=name, accept=accept, is_fast=verdicts.elementwise)
    add(Operator(f"{name}_backward", _border_gradient, kind="pad gradient", accept=accept_gradient, size=sizes.BORDERS))


for _mode in _BORDERS:
    for _count in (1, 2, 3):
        _add_borders(_mode, _count)
