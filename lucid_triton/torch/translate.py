"""Ops that take torch's arguments, and lay out their results as torch does."""

from dataclasses import replace
from typing import Any

from ..compat.operators import constant
from ..maps import IndexMap
from ..ops import aten
from ..ops.arguments import integer
from ..ops.aten import index as index
from ..ops.aten import repeat as repeat
from ..ops.aten import tile as tile
from ..ops.aten import tril as tril
from ..ops.aten import triu as triu


def pad(m: IndexMap, pad: Any, mode: Any, value: Any, dtype: str, on_cuda: bool) -> IndexMap:
    result = aten.pad(replace(m, dtype=dtype.removeprefix("torch.")), pad, mode, constant(aten.single(value)))
    # torch clones what is only trimmed. Its reflect and replicate keep channels-last on the CPU alone.
    only_trims = mode == "constant" and all(width <= 0 for width in aten.indices("pad", pad))
    keeps_format = mode == "constant" or (mode != "circular" and not on_cuda)
    first = len(m.stages) == 0
    return replace(result, keeps_format=first and keeps_format, keeps_order=first and only_trims)


def repeat_interleave(m: IndexMap, repeats: Any, dim: Any, output_size: Any) -> IndexMap:
    return aten.repeat_interleave(m, repeats, dimension(dim, m.shape), output_size)


def dimension(dim: Any, shape: tuple[int, ...]) -> int | None:
    """`dim`, if the shape has it."""
    rank = max(len(shape), 1)
    if dim is not None and not -rank <= (dim := integer("dim", index(dim))) < rank:
        raise IndexError(f"repeat_interleave: dim {dim} is out of range (input shape {tuple(shape)})")
    return dim
