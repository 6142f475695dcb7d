"""Checks that the records share. A call is taken from torch only if torch would accept it and give the same result."""

from typing import Any

import torch

from ..maps import IndexMap, layouts
from ..ops.arguments import axis_index, index, integer

INTEGERS = {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
INEXACT = FLOATS | {torch.complex64, torch.complex128}
# torch's support for the rest varies by operator and device. So does whether it keeps a true byte that is not 1.
DTYPES = INTEGERS | INEXACT

AT_COPY_SPEED = "torch runs it at the speed of a dense copy"
BETWEEN_DEVICES = "it goes from one device to another"
INVALID = "torch refuses it"


def require(condition: object, refusal: str) -> None:
    if not condition:
        raise ValueError(refusal)


def require_dtype(tensor: torch.Tensor, dtypes: set[torch.dtype] = DTYPES) -> None:
    if tensor.dtype not in dtypes:
        raise ValueError(f"its dtype is {tensor.dtype}")


def usual_dtype(tensor: torch.Tensor, *_: Any) -> None:
    """All that there is to accept of most operators."""
    require_dtype(tensor)


def is_channels_last(tensor: torch.Tensor) -> bool:
    return layouts.is_channels_last(tensor.shape, tensor.stride())


def axis_of(m: IndexMap, dim: Any) -> int:
    """torch lets a tensor of rank 0 pass for one of rank 1."""
    return axis_index("dim", index(dim), max(m.rank, 1))


def dimension(op: str, dim: Any, shape: tuple[int, ...]) -> int | None:
    """`dim`, if the shape has it. If not, torch raises an `IndexError`."""
    rank = max(len(shape), 1)
    if dim is not None and not -rank <= (dim := integer("dim", index(dim))) < rank:
        raise IndexError(f"{op}: dim {dim} is out of range (input shape {tuple(shape)})")
    return dim
