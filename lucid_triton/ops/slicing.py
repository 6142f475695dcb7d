"""TensorRT's slice layer."""

from typing import Any

from ..maps import IndexMap, Number
from .arguments import distinct_axes, integers, number, one_of
from .table import op
from .types import Integers, SliceMode

_RULES = {"strict_bounds": "fill", "fill": "fill", "clamp": "edge", "wrap": "wrap", "reflect": "reflect"}


@op("lucid_triton.tensorrt")
def slice(
    input: IndexMap,
    start: Integers,
    shape: Integers,
    stride: Integers,
    *,
    mode: SliceMode = "strict_bounds",
    fill: Number = 0,
    axes: Integers | None = None,
) -> IndexMap:
    """`ISliceLayer`: on each axis, output index `y < shape` reads `start + y * stride`.

    >>> import lucid_triton as lucid
    >>> lucid.tensorrt.slice([[0, 2, 4], [1, 3, 5]], (1, 0), (1, 2), (1, 2)).tolist()
    [[1, 5]]

    Out of bounds, `strict_bounds` raises; `fill`, `clamp`, `wrap` and `reflect` do as they say. A negative position is
    out of bounds, not counted from the end.
    """
    name = one_of("mode", mode.lower() if isinstance(mode, str) else mode, tuple(_RULES))
    axes = distinct_axes("axes", axes, input.rank)
    starts, sizes, strides = integers("start", start), integers("shape", shape, least=0), integers("stride", stride)
    if not len(starts) == len(sizes) == len(strides) == len(axes):
        raise ValueError(f"{_quote(start, shape, stride)} must have {len(axes)} entries each, one per sliced axis")
    for axis, first, size, step in zip(axes, starts, sizes, strides, strict=True):
        length, last = input.shape[axis], first + (size - 1) * step
        if name == "strict_bounds" and size > 0 and not (0 <= first < length and 0 <= last < length):
            raise ValueError(
                f"{_quote(start, shape, stride)} read indices {first} to {last} of axis {axis}, out of bounds for its "
                f"length {length}; the modes fill, clamp, wrap and reflect allow that"
            )
        input = input.resample(axis, size, first, step, _RULES[name], number("fill", fill) if name == "fill" else 0)
    return input


def _quote(start: Any, shape: Any, stride: Any) -> str:
    return f"start {start!r}, shape {shape!r} and stride {stride!r}"
