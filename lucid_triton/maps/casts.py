"""Which casts and negations a kernel makes, which of a chain's casts cancel, and what they make of a fill."""

from collections.abc import Sequence
from functools import lru_cache

import torch

from ..compat.rounding import ROUNDED_ONCE
from .stages import Cast, Negate, Stage

FLOATS = ("float16", "bfloat16", "float32", "float64")
_WHOLE = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
NEGATABLE = (*FLOATS, "uint8", "int8", "int16", "int32", "int64", "complex32", "complex64", "complex128")
_EXACT = {("float16", "float32"), ("bfloat16", "float32"), *((name, "float64") for name in FLOATS[:3])}


def fits_kernel(cast: Cast) -> bool:
    return cast.target in FLOATS and (cast.source in FLOATS or cast.source in _WHOLE)


def is_torchs_own(stage: Stage) -> bool:
    """Whether this changes values as no kernel does. torch negates a complex zero differently on each device."""
    if isinstance(stage, Negate):
        return "complex" in stage.dtype
    return isinstance(stage, Cast) and not fits_kernel(stage)


def is_whole(dtype: str) -> bool:
    return dtype in _WHOLE


def widens(source: str, target: str) -> bool:
    """Whether this is a cast between floats that keeps every value."""
    return (source, target) in _EXACT


def shortest(path: Sequence[str]) -> tuple[str, ...]:
    """The fewest dtypes that round a value as those of `path` do in turn. Widening on the way changes nothing."""
    kept: list[str] = []
    for name in path:
        while len(kept) > 1 and (kept[-2], kept[-1]) in _EXACT:
            kept.pop()
        kept += [] if kept[-1:] == [name] else [name]
    return tuple(kept)


def around_sum(path: Sequence[str], first: int, last: int) -> tuple[str, tuple[str, ...], int]:
    """The summed dtype, `Transfer.casts` and `Transfer.summed_at`, where `path[first]` to `path[last]` are summed."""
    total = "float64" if "float64" in path[first : last + 1] else "float32"
    terms, result = shortest([*path[: first + 1], total]), shortest([total, *path[last:]])
    terms, result = terms[:-1] or terms, result[1:] or result
    if terms == result == (path[0],) and (path[0] == "float64") == (total == "float64"):
        return path[0], (), 0
    return total, terms + result, len(terms)


def negated_bits(bits: int, dtype: str) -> int:
    """Of an integer or a real float."""
    width = 8 * getattr(torch, dtype).itemsize
    return -bits % (1 << width) if is_whole(dtype) else bits ^ 1 << width - 1


def cast_bits(bits: int, path: Sequence[str]) -> int:
    """What becomes of a value with these bits as it goes through the dtypes of `path`."""
    return _cast_bits(bits, tuple(path)) if bits and len(path) > 1 else bits


@lru_cache(maxsize=256)
def _cast_bits(bits: int, path: tuple[str, ...]) -> int:
    first = getattr(torch, path[0])
    value = torch.tensor(list(bits.to_bytes(first.itemsize, "little")), dtype=torch.uint8, device="cpu").view(first)
    for name in path[1:]:
        if name == "float16" and name not in ROUNDED_ONCE:  # as on a GPU, whatever the host does
            value = value.float()
        value = value.to(getattr(torch, name))
    return int.from_bytes(bytes(value.view(torch.uint8).tolist()), "little")
