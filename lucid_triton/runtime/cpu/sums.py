"""Sums whose error does not grow with their length. A float32 total that takes one term at a time stops at 2**24."""

from collections.abc import Callable, Iterable

import torch

_MOST_IN_SERIES = 64  # terms that one total may take in turn; their rounding then costs about a millionth at worst
_CHUNK = 1 << 18  # elements converted at a time, so that the copy stays in the cache
_LOW_BITS = (1 << 29) - 1  # those of a float64's mantissa that a float32 lacks


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def pairwise(terms: Iterable[torch.Tensor]) -> torch.Tensor:
    """The sum of one or more tensors, added as a balanced tree. It holds a logarithmic number of them."""
    partial: list[torch.Tensor] = []
    for count, term in enumerate(terms, 1):
        for _ in range((count & -count).bit_length() - 1):
            term = partial.pop() + term
        partial.append(term)
    total = partial.pop()
    while partial:
        total = partial.pop() + total
    return total


def indexed_sums(values: torch.Tensor, axis: int, index: torch.Tensor, size: int, longest: int) -> torch.Tensor:
    """Adds position `i` of `axis` to position `index[i]` of `size` zeros, in float32 or wider.

    No result has more than `longest` terms.
    """

    def added(dtype: torch.dtype, part: Callable[[torch.Tensor], torch.Tensor] = lambda chunk: chunk) -> torch.Tensor:
        sums = values.new_zeros((*values.shape[:axis], size, *values.shape[axis + 1 :]), dtype=dtype)
        step = max(1, _CHUNK * len(index) // max(values.numel(), 1))
        for positions, chunk in zip(index.split(step), values.split(step, axis), strict=True):
            sums.index_add_(axis, positions, part(chunk).to(dtype))
        return sums

    if longest <= _MOST_IN_SERIES:
        return added(accumulator(values.dtype))
    if values.device.type == "mps":  # it has no float64
        return indexed_sums(values.cpu(), axis, index.cpu(), size, longest).to(values.device)
    if values.dtype != torch.float64:
        return added(torch.float64).float()
    # Nothing is wider, so add each half of the mantissa apart. That leaves both totals bits to spare.
    return added(torch.float64, lambda chunk: chunk - _low_half(chunk)) + added(torch.float64, _low_half)


def _low_half(values: torch.Tensor) -> torch.Tensor:
    """Zero for an infinity or a NaN."""
    return (values - (values.view(torch.int64) & ~_LOW_BITS).view(torch.float64)).nan_to_num(0)
