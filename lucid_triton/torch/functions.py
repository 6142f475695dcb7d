"""The functions. Each takes whatever torch's takes and returns what torch's returns."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch

from .. import ragged
from ..api.dispatch import Op, call
from ..maps import Number
from . import translate

Sizes = SupportsIndex | Sequence[SupportsIndex]

# (device type, mode, length of pad) where torch's autocast pads in float32, as this version of torch has it.
_AUTOCAST = {
    (device.lower(), mode, 2 * count)
    for device in ("CPU", "CUDA")
    for mode, name in (("reflect", "reflection"), ("replicate", "replication"))
    for count in (1, 2, 3)
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}_pad{count}d", f"Autocast{device}")
}


class ArgumentError(ValueError, RuntimeError):
    """torch raises `RuntimeError` for a bad argument, and the rest of this library `ValueError`."""


def pad(input: torch.Tensor, pad: Sequence[SupportsIndex], mode: str = "constant", value: Number | None = None) -> Any:
    """`torch.nn.functional.pad`, whose widths start at the last axis. Also any mode on any rank, and `symmetric`.

    >>> pad(torch.tensor([1, 2, 3]), (2, 4), "reflect").tolist()
    [3, 2, 1, 2, 3, 2, 1, 2, 3]
    """
    if _is_special(input):
        return torch.nn.functional.pad(input, pad, mode, value)  # type: ignore[arg-type]
    if mode != "constant" and casts_to_float32(input, pad, mode):
        input = input.float()
    return _call(translate.pad, input, (pad, mode, value, str(input.dtype), input.device.type == "cuda"))


def tile(input: torch.Tensor, dims: Sizes) -> Any:
    """`torch.tile`: repeats the whole tensor, unlike `lucid_triton.tile` by default.

    >>> tile(torch.tensor([1, 2]), (2,)).tolist()
    [1, 2, 1, 2]
    """
    return input.tile(dims) if _is_special(input) else _call(translate.tile, input, (dims,))  # type: ignore[call-overload]


def repeat(input: torch.Tensor, sizes: Sizes, *more: SupportsIndex) -> Any:
    """`torch.Tensor.repeat`: `tile`, with a count for every axis.

    >>> repeat(torch.tensor([1, 2]), (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    counts: Any = (sizes, *more) if more else sizes
    return input.repeat(counts) if _is_special(input) else _call(translate.repeat, input, (counts,))


def repeat_interleave(
    input: torch.Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Any:
    """`torch.repeat_interleave`, with one count or one for each element.

    >>> repeat_interleave(torch.tensor([4, 5, 6]), torch.tensor([2, 0, 1])).tolist()
    [4, 4, 6]

    Without `repeats`, `input` holds the counts, and the result is the repeated indices.
    """
    if _is_special(input):
        return torch.repeat_interleave(input, repeats, dim, output_size=output_size)
    if repeats is None:
        input, repeats = torch.arange(len(input), dtype=input.dtype, device=input.device), input
    if type(repeats) is int or not ragged.is_per_element(repeats):
        return _call(translate.repeat_interleave, input, (repeats, dim, output_size))
    try:
        return ragged.repeat(input, repeats, translate.dimension(dim, input.shape), output_size=output_size)
    except ValueError as error:
        raise ArgumentError(*error.args) from None


def triu(input: torch.Tensor, diagonal: SupportsIndex = 0, *, out: torch.Tensor | None = None) -> Any:
    """`torch.triu`. `out=input` works in place.

    >>> triu(torch.ones(2, 2), 1).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    return _triangle(translate.triu, input, diagonal, out)


def tril(input: torch.Tensor, diagonal: SupportsIndex = 0, *, out: torch.Tensor | None = None) -> Any:
    """`torch.tril`. `out=input` works in place.

    >>> tril(torch.ones(2, 2)).tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    return _triangle(translate.tril, input, diagonal, out)


def _triangle(op: Op, input: torch.Tensor, diagonal: SupportsIndex, out: torch.Tensor | None) -> Any:
    if _is_special(input):
        return getattr(torch, op.__name__)(input, diagonal, out=out)
    if isinstance(out, torch.Tensor) and not out.numel() and (out.dtype, out.device) == (input.dtype, input.device):
        out.resize_(input.shape)
    return _call(op, input, (diagonal,), out)


def _call(op: Op, input: torch.Tensor, arguments: tuple[Any, ...], out: torch.Tensor | None = None) -> Any:
    try:
        return call(op, input, arguments, out)
    except ValueError as error:
        raise ArgumentError(*error.args) from None


def _is_special(input: Any) -> bool:
    """Whether this is sparse, nested, quantized or a wrapper such as `DTensor`. These stay with torch."""
    if isinstance(input, torch.Tensor):
        plain = input.layout is torch.strided and not input.is_nested and not input.is_quantized
        return not plain or (type(input) is not torch.Tensor and hasattr(input, "__tensor_flatten__"))
    if not hasattr(type(input), "__torch_function__"):  # a `Tensor` has it, and so has the argument of a fused function
        raise TypeError(f"input must be a tensor, not {type(input).__name__}")
    return False


def casts_to_float32(input: torch.Tensor, pad: Any, mode: str) -> bool:
    """Whether torch's autocast would widen the input of this pad."""
    if not (input.dtype.is_floating_point and input.dtype.itemsize < 4 and isinstance(pad, (list, tuple))):
        return False
    device = input.device.type
    return (
        isinstance(input, torch.Tensor) and (device, mode, len(pad)) in _AUTOCAST and torch.is_autocast_enabled(device)
    )
