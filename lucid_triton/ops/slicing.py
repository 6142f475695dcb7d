"""TensorRT's slice layer."""

from typing import Any

from ..maps import IndexMap
from .arguments import distinct_axes, integers, number, one_of

_RULES = {"strict_bounds": "fill", "fill": "fill", "clamp": "edge", "wrap": "wrap", "reflect": "reflect"}


def slice(
    m: IndexMap, start: Any, shape: Any, stride: Any, mode: Any = "strict_bounds", fill: Any = 0, axes: Any = None
) -> IndexMap:
    mode = one_of("mode", mode.lower() if isinstance(mode, str) else mode, tuple(_RULES))
    axes = distinct_axes("axes", axes, m.rank)
    starts, sizes, strides = integers("start", start), integers("shape", shape, least=0), integers("stride", stride)
    if not len(starts) == len(sizes) == len(strides) == len(axes):
        raise ValueError(f"{_quote(start, shape, stride)} must have {len(axes)} entries each, one per sliced axis")
    for axis, first, size, step in zip(axes, starts, sizes, strides, strict=True):
        length, last = m.shape[axis], first + (size - 1) * step
        if mode == "strict_bounds" and size > 0 and not (0 <= first < length and 0 <= last < length):
            raise ValueError(
                f"{_quote(start, shape, stride)} read indices {first} to {last} of axis {axis}, out of bounds for its "
                f"length {length}; the modes fill, clamp, wrap and reflect allow that"
            )
        m = m.resample(axis, size, first, step, _RULES[mode], number("fill", fill) if mode == "fill" else 0)
    return m


def _quote(start: Any, shape: Any, stride: Any) -> str:
    return f"start {start!r}, shape {shape!r} and stride {stride!r}"
