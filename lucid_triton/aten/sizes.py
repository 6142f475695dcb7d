"""How many bytes a call moves, from its arguments. It is asked before they are checked, so it never raises.

`compat/gate/sizes.h` has the same rules, by the same numbers.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch


class Size(NamedTuple):
    in_gate: int
    of: Callable[..., int]


def _first(tensor: torch.Tensor, *_: Any, **__: Any) -> int:
    return tensor.nbytes


def _converted(tensor: torch.Tensor, *, dtype: torch.dtype | None = None, **_: Any) -> int:
    return tensor.numel() * (dtype or tensor.dtype).itemsize


def _pieces(tensors: Sequence[torch.Tensor], *_: Any) -> int:
    return sum([tensor.nbytes for tensor in tensors])


def _padded(tensor: torch.Tensor, pad: list[int], *_: Any) -> int:
    shape = list(tensor.shape)
    for i in range(min(len(pad) // 2, len(shape))):
        shape[-1 - i] += pad[2 * i] + pad[2 * i + 1]
    return math.prod(shape) * tensor.itemsize


def _shaped(tensor: torch.Tensor, shape: list[int], *_: Any) -> int:
    return math.prod(shape) * tensor.itemsize


def _resized(tensor: torch.Tensor, sizes: list[int], *_: Any) -> int:
    return math.prod(tensor.shape[: -len(sizes) or None]) * math.prod(sizes) * tensor.itemsize


def _tiled(tensor: torch.Tensor, counts: list[int]) -> int:
    return tensor.nbytes * math.prod(counts)


def _repeated(tensor: torch.Tensor, repeats: Any, dim: int | None = None, output_size: int | None = None) -> int:
    """The sum of counts in a tensor may be on the GPU, so without `output_size` the input stands for the result."""
    if not isinstance(repeats, torch.Tensor):
        return tensor.nbytes * repeats
    if output_size is not None:
        length = tensor.shape[dim] if dim is not None and -tensor.ndim <= dim < tensor.ndim else tensor.numel()
        return tensor.nbytes // max(length, 1) * output_size
    return tensor.nbytes


def _windows(tensor: torch.Tensor, kernel: list[int], dilation: Any, padding: Any, stride: list[int]) -> int:
    """Without regard to the borders."""
    return tensor.nbytes * math.prod(kernel) // max(1, math.prod(stride))


FIRST = Size(0, _first)
CONVERTED = Size(0, _converted)  # the gate meets only the `copy_` into its result
PIECES = Size(1, _pieces)
PADDED = Size(2, _padded)
SHAPED = Size(3, _shaped)
RESIZED = Size(4, _resized)
TILED = Size(5, _tiled)
REPEATED = Size(6, _repeated)
BORDERS = Size(7, _first)  # in deterministic mode the gate sends every call
WINDOWS = Size(8, _windows)
