"""Padding tensors of different sizes into one batch."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..base.integers import largest
from ..maps import IndexMap, Map, Number
from ..maps.ragged import PaddedStack
from .arguments import number, one_of, per_axis
from .padding import ALIGNMENTS
from .table import op
from .types import Alignment, Integers


@op(listed=True)
def pad_stack(
    tensors: Sequence[IndexMap], *, value: Number = 0, multiple: Integers | None = None, align: Alignment = "start"
) -> Map:
    """Pad tensors of one rank to the largest size on each axis, and stack them on a new first axis, in one launch.

    >>> import lucid_triton as lucid
    >>> lucid.pad_stack([[1, 2, 3], [4]]).tolist()
    [[1, 2, 3], [4, 0, 0]]
    >>> lucid.pad_stack([[1, 2, 3], [4]], value=-1, multiple=4, align="end").tolist()
    [[-1, 1, 2, 3], [-1, -1, -1, 4]]

    `multiple` rounds the sizes up: one integer for every axis, or one each. `align` puts the data at the `start`,
    `center` or `end`. The result is a `torch.Tensor` if the first of `tensors` is one, and otherwise a `Tensor`.
    """
    first, shapes = tensors[0], [tensor.shape for tensor in tensors]
    for i, tensor in enumerate(tensors):
        if tensor.dtype != first.dtype:
            raise TypeError(
                f"tensors[{i}] has dtype torch.{tensor.dtype}, and tensors[0] has dtype torch.{first.dtype}"
            )
        if len(tensor.shape) != len(first.shape):
            raise ValueError(f"tensors[{i}] has shape {tensor.shape}, and all must have {first.rank} axes")
    slot = [_largest(sizes) for sizes in zip(*shapes, strict=True)]
    if multiple is not None:
        multiples = per_axis("multiple", multiple, len(slot), least=1)
        slot = [(size + step - 1) // step * step for size, step in zip(slot, multiples, strict=True)]
    return Map.of(tensors, PaddedStack(tuple(slot), one_of("align", align, ALIGNMENTS), number("value", value)))


def _largest(sizes: Sequence[Any]) -> int:
    """Symbolic sizes are not compared, which would tie a graph to their order. torch's compiler sees to that itself."""
    if torch.compiler.is_dynamo_compiling():
        return max(sizes)
    return functools.reduce(torch.sym_max, sizes) if torch.SymInt in set(map(type, sizes)) else largest(*sizes)
