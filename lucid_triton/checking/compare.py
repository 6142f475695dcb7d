"""Bit-for-bit comparison, and outputs in which a cell that nobody wrote shows."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

_SHOWN = 5
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Mismatch(NamedTuple):
    """How a result differs from the right one. `str` gives it in one line."""

    summary: str
    first: tuple[tuple[tuple[int, ...], object, object], ...] = ()  # coordinates, what is there, what should be
    raised: type[Exception] | None = None  # where there was no result at all

    def __str__(self) -> str:
        cells = "; ".join(f"{list(where)} is {got!r}, not {wanted!r}" for where, got, wanted in self.first)
        return f"{self.summary}: {cells}" if cells else self.summary


def compare(result: Any, expected: Any, what: str = "values", any_nan: bool = False) -> Mismatch | None:
    """None if two tensors, or tuples of them, have the same shapes, dtypes and bits.

    With `any_nan`, as after a cast, all NaNs are alike.
    """
    if isinstance(expected, tuple):
        pairs = enumerate(zip(result, expected, strict=True))
        return next(filter(None, (compare(*pair, f"{what} of result {n}", any_nan) for n, pair in pairs)), None)
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        found, wanted = (f"{t.dtype} of shape {tuple(t.shape)}" for t in (result, expected))
        return Mismatch(f"{what} are {found}, not {wanted}")
    result, expected = result.detach(), expected.detach().to(result.device)
    if torch.equal(ours := _bits(result), theirs := _bits(expected)):
        return None
    differs = ours != theirs
    if any_nan and (result.is_floating_point() or result.is_complex()):
        differs &= ~(_parts(result).float().isnan() & _parts(expected).float().isnan())
    if not (differs := differs.any(-1)).any():
        return None
    count, first = int(differs.count_nonzero()), []
    for _ in range(min(count, _SHOWN)):
        where = tuple(int(i) for i in torch.unravel_index(differs.to(torch.uint8).argmax(), differs.shape))
        first.append((where, result[where].item(), expected[where].item()))
        differs[where] = False
    return Mismatch(f"{count:,} of {result.numel():,} {what} differ", tuple(first))


def caught(check: Callable[[], Mismatch | None]) -> Mismatch | None:
    """Runs a check of a valid call, for which an exception is one more way to be wrong."""
    try:
        return check()
    except Exception as error:
        return Mismatch(f"{type(error).__name__}: {error}", raised=type(error))


def poison(out: torch.Tensor) -> torch.Tensor:
    """Fills `out` with NaN, or with the largest value of a dtype that has none."""
    if out.is_floating_point() or out.is_complex():
        return out.fill_(math.nan)
    return out.fill_(True if out.dtype == torch.bool else torch.iinfo(out.dtype).max)


@contextlib.contextmanager
def poisoned() -> Iterator[None]:
    """Every tensor allocated inside starts out poisoned. torch does that in its deterministic mode."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=warn_only or not enabled)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


def _parts(tensor: torch.Tensor) -> torch.Tensor:
    """With a new last axis that holds both parts of a complex number."""
    tensor = tensor.resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor[..., None]


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    parts = _parts(tensor)
    return parts.view(_INTEGERS[parts.element_size()])
