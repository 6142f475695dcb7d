"""The functions. Each takes whatever torch's takes and returns what torch's returns."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch

from ..api.conversion import plain
from ..api.dispatch import Op, call
from ..api.tensor import Tensor
from ..compat import autocast
from ..maps import Number
from ..ops import repetition
from . import translate

Sizes = SupportsIndex | Sequence[SupportsIndex]

_PADS = {"reflect": "reflection_pad", "replicate": "replication_pad"}


class ArgumentError(ValueError, RuntimeError):
    """torch raises `RuntimeError` for a bad argument, and the rest of this library `ValueError`."""


def pad(
    input: torch.Tensor, pad: Sequence[SupportsIndex], mode: str = "constant", value: Number | None = None
) -> torch.Tensor:
    """`torch.nn.functional.pad`, whose widths start at the last axis. Also any mode on any rank, and `symmetric`.

    >>> pad(torch.tensor([1, 2, 3]), (2, 4), "reflect").tolist()
    [3, 2, 1, 2, 3, 2, 1, 2, 3]
    """
    if _is_special(input):
        return torch.nn.functional.pad(input, pad, mode, value)  # type: ignore[arg-type]
    if value is not None and isinstance(value, (Tensor, torch.Tensor)) and value.requires_grad:
        raise TypeError(f"pad: value is a constant, so it cannot require a gradient (input shape {tuple(input.shape)})")
    on_cuda = False  # a constant pad is the same on every device
    if mode != "constant":
        on_cuda = input.is_cuda if type(input) is torch.Tensor else input.device.type == "cuda"
        if casts_to_float32(input, pad, mode):
            input = input.float()
    return _call(translate.pad, input, (pad, mode, value, str(input.dtype), on_cuda))


def tile(input: torch.Tensor, dims: Sizes) -> torch.Tensor:
    """`torch.tile`: repeats the whole tensor, unlike `lucid_triton.tile` by default.

    >>> tile(torch.tensor([1, 2]), (2,)).tolist()
    [1, 2, 1, 2]
    """
    return input.tile(dims) if _is_special(input) else _call(translate.tile, input, (dims,))  # type: ignore[arg-type]


def repeat(
    input: torch.Tensor, sizes: Sizes | None = None, *more: SupportsIndex, repeats: Sizes | None = None
) -> torch.Tensor:
    """`torch.Tensor.repeat`: `tile`, with a count for every axis.

    >>> repeat(torch.tensor([1, 2]), (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    counts = either("sizes", (sizes, *more) if more else sizes, "repeats", repeats)
    return input.repeat(counts) if _is_special(input) else _call(translate.repeat, input, (counts,))


def repeat_interleave(
    input: Any = None,
    repeats: Any = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
    axis: int | None = None,
) -> torch.Tensor:
    """`torch.repeat_interleave`, with one count or one for each element.

    >>> repeat_interleave(torch.tensor([4, 5, 6]), torch.tensor([2, 0, 1])).tolist()
    [4, 4, 6]

    Given one tensor alone, it takes that as the counts and repeats their indices. `axis` is another name for `dim`.
    """
    dim = either("dim", dim, "axis", axis)
    if input is None or repeats is None:
        return _repeat_indices(repeats if input is None else input, dim, output_size)
    if _is_special(input):
        return torch.repeat_interleave(input, repeats, dim, output_size=output_size)
    if type(repeats) is int or not repetition.is_per_element(repeats):
        return _call(translate.repeat_interleave, input, (repeats, dim, output_size))
    try:
        dim = translate.dimension("repeat_interleave", plain(dim), input.shape)
        counts = repetition.per_element(repeats, translate.index(plain(output_size)))
        return call(repetition.repeat, input, (counts, dim))
    except ValueError as error:
        raise ArgumentError(*error.args) from None


def _repeat_indices(counts: Any, dim: int | None, output_size: int | None) -> Any:
    if dim is not None:
        raise TypeError(f"repeat_interleave: dim={dim!r} needs both an input and repeats")
    if _is_special(counts):
        return torch.repeat_interleave(counts, output_size=output_size)
    if counts.ndim != 1:
        raise ArgumentError(f"repeat_interleave: counts alone must be a vector (input shape {tuple(counts.shape)})")
    indices = torch.arange(counts.shape[0], dtype=counts.dtype, device=counts.device)
    return repeat_interleave(
        Tensor(indices) if isinstance(counts, Tensor) else indices, counts, output_size=output_size
    )


def triu(input: torch.Tensor, diagonal: SupportsIndex = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """`torch.triu`. `out=input` works in place.

    >>> triu(torch.ones(2, 2), 1).tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    return _triangle(translate.triu, input, diagonal, out)


def tril(input: torch.Tensor, diagonal: SupportsIndex = 0, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """`torch.tril`. `out=input` works in place.

    >>> tril(torch.ones(2, 2)).tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    return _triangle(translate.tril, input, diagonal, out)


def _triangle(op: Op, input: torch.Tensor, diagonal: SupportsIndex, out: torch.Tensor | None) -> Any:
    if _is_special(input):
        return getattr(torch, op.__name__)(input, diagonal, out=out)
    if not isinstance(out, torch.Tensor) or out.numel() or out.shape == input.shape:
        return _call(op, input, (diagonal,), out)
    shape = out.shape  # torch grows an empty `out`
    try:
        return _call(op, input, (diagonal,), out.resize_(input.shape))
    except (ValueError, TypeError):
        out.resize_(shape)
        raise


def roll(input: torch.Tensor, shifts: Sizes, dims: Sizes | None = None) -> torch.Tensor:
    """`torch.roll`. Without `dims` it rolls the flattened tensor.

    >>> roll(torch.tensor([[1, 2], [3, 4]]), 1).tolist()
    [[4, 1], [2, 3]]
    """
    dims = () if dims is None else dims
    if _is_special(input):
        return torch.roll(input, shifts, dims)  # type: ignore[arg-type]
    on_cpu = isinstance(input, (torch.Tensor, Tensor)) and input.device.type == "cpu"
    return _call(translate.roll, input, (shifts, dims, on_cpu))


def flip(input: torch.Tensor, dims: Sizes) -> torch.Tensor:
    """`torch.flip`. The result's axes lie in memory in the input's order.

    >>> flip(torch.tensor([[1, 2], [3, 4]]), [1]).tolist()
    [[2, 1], [4, 3]]
    """
    return torch.flip(input, dims) if _is_special(input) else _call(translate.flip, input, (dims,))  # type: ignore[arg-type]


def _call(op: Op, input: torch.Tensor, arguments: tuple[Any, ...], out: torch.Tensor | None = None) -> Any:
    try:
        return call(op, input, arguments, out)
    except ValueError as error:
        raise ArgumentError(*error.args) from None


def _is_special(input: Any) -> bool:
    """Whether this is sparse, nested, quantized, a wrapper such as `DTensor` or an FX proxy. These stay with torch."""
    if isinstance(input, torch.Tensor):
        dense = input.layout is torch.strided and not input.is_nested and not input.is_quantized
        return not dense or (type(input) is not torch.Tensor and hasattr(input, "__tensor_flatten__"))
    if not hasattr(type(input), "__torch_function__"):
        raise TypeError(f"input must be a tensor, not {type(input).__name__}")
    return not isinstance(input, Tensor)


def either(name: str, value: Any, alias: str, aliased: Any) -> Any:
    """An argument that torch knows by two names."""
    if value is not None and aliased is not None:
        raise TypeError(
            f"{alias} is another name for {name}, so give one, not {name}={value!r} and {alias}={aliased!r}"
        )
    return aliased if value is None else value


def casts_to_float32(input: torch.Tensor, pad: Any, mode: str) -> bool:
    """Whether torch's autocast would widen the input of this pad."""
    if not (input.dtype.is_floating_point and input.dtype.itemsize < 4 and isinstance(pad, (list, tuple))):
        return False
    device, operator = input.device.type, f"{_PADS.get(str(mode))}{len(pad) // 2}d"
    return isinstance(input, torch.Tensor) and autocast.widens(operator, device) and torch.is_autocast_enabled(device)
