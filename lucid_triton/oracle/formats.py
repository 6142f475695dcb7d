"""Fills and casts for every dtype. The floats that NumPy lacks travel as unsigned integers of their size."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compat.rounding import ROUNDED_ONCE, SATURATED_AT


class Format(NamedTuple):
    """A binary float. Its codes count up from zero to `largest`, and the top bit is the sign."""

    carrier: str
    mantissa_bits: int
    bias: int
    largest: int
    nan: int
    infinity: int | None = None


FORMATS = {
    "bfloat16": Format("uint16", 7, 127, largest=0x7F7F, nan=0x7FC0, infinity=0x7F80),
    "float8_e5m2": Format("uint8", 2, 15, largest=0x7B, nan=0x7F, infinity=0x7C),
    "float8_e4m3fn": Format("uint8", 3, 7, largest=0x7E, nan=0x7F),
    "float8_e5m2fnuz": Format("uint8", 2, 16, largest=0x7F, nan=0x80),
    "float8_e4m3fnuz": Format("uint8", 3, 8, largest=0x7F, nan=0x80),
}
_LOW_BITS = 14  # of a float32: the rest hold the widest of those formats, and two more bits to round by
_PIECE = 1 << 15  # elements whose temporaries stay in the cache


def encode(value: Any, dtype: str) -> np.ndarray:
    """`value` rounded to `dtype`, as a 0-d array of that dtype or of the integers that carry it."""
    if isinstance(value, complex) and not dtype.startswith("complex") and not value.imag:
        value = value.real
    if isinstance(value, int) and dtype in ("bfloat16", "float32", "complex64"):
        value = _rounded_to_odd(value)
    if dtype not in FORMATS:
        return np.array(value, dtype)
    form = FORMATS[dtype]
    code = _codes(np.array(float(value)), form)
    held = float(widened(code, dtype))
    if not (math.isnan(value) or math.isfinite(held) or held == value):
        raise ValueError(f"{dtype} cannot hold {value}")
    return code


def widened(x: np.ndarray, dtype: str) -> np.ndarray:
    """The same numbers in a dtype that NumPy has, and at least float32 if they are floats."""
    if dtype not in FORMATS:
        return x.astype(np.float32) if dtype == "float16" else x
    return np.asarray(_numbers(FORMATS[dtype])[x])


def converted(x: np.ndarray, source: str, target: str) -> np.ndarray:
    """A cast as the installed torch makes it. A complex number gives its real part.

    Which NaN a NaN becomes is not defined, nor what an integer dtype makes of a float that it cannot hold.
    """
    if source == target:
        return x
    x = widened(x, source)
    with np.errstate(all="ignore"):
        if x.dtype.kind == "c" and target != "bool" and not target.startswith("complex"):
            x = x.real
        if target in SATURATED_AT:
            x = np.clip(x, -SATURATED_AT[target], SATURATED_AT[target])
        if x.dtype == np.float64 and target in ROUNDED_ONCE:
            return _codes(x, FORMATS[target]) if target in FORMATS else x.astype(target)
        if target in FORMATS or target == "float16":
            x = x.astype(np.float32)
        elif x.dtype.kind == "f" and "int" in target and target != "uint64":
            x = x.astype(np.int64)
        return _looked_up(x, FORMATS[target]) if target in FORMATS else x.astype(target)


def negated(x: np.ndarray, dtype: str) -> np.ndarray:
    """Integers wrap around. A float has its sign bit flipped, even if it is a zero or a NaN."""
    with np.errstate(all="ignore"):
        return np.asarray(x ^ x.dtype.type(1 << 8 * x.itemsize - 1) if dtype in FORMATS else np.negative(x))


def promoted(dtypes: Sequence[str]) -> str:
    """torch's rule, in which an integer never widens a float."""
    names = {name for name in dtypes if has_gradient(name)} or set(dtypes)
    if len(names) == 1:
        return names.pop()
    return np.result_type(*("float32" if name in FORMATS else name for name in names)).name


def has_gradient(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def _rounded_to_odd(value: int) -> float:
    """A double whose last bit says if any were lost, so that rounding it to a narrower float is like rounding once."""
    unit = 1 << max(0, value.bit_length() - 53)
    kept, lost = divmod(abs(value), unit)
    return math.copysign((kept | bool(lost)) * unit, value)


def _codes(x: np.ndarray, form: Format) -> np.ndarray:
    """The code closest to each number, the even one in a tie. An overflow gives infinity, or else NaN."""
    magnitudes, size = _magnitudes(form), np.abs(x)
    middles = (magnitudes[:-1] + magnitudes[1:]) / 2
    codes = np.searchsorted(middles, size)
    codes = codes + ((codes % 2 == 1) & (middles.take(codes, mode="clip") == size))
    codes = np.where(codes > form.largest, form.nan if form.infinity is None else form.infinity, codes)
    signed = codes | 1 << (8 * np.dtype(form.carrier).itemsize - 1)
    codes = np.where(np.signbit(x) & (signed != form.nan), signed, codes)  # some spend the negative zero on NaN
    return np.where(np.isnan(x), form.nan, codes).astype(form.carrier)


def _looked_up(x: np.ndarray, form: Format) -> np.ndarray:
    """`_codes` for float32, quick enough for real sizes. Of the lowest bits it only matters whether any is set."""
    bits, codes = x.ravel().view(np.uint32), np.empty(x.size, form.carrier)
    for start in range(0, x.size, _PIECE):
        piece = bits[start : start + _PIECE]
        rows = (piece >> _LOW_BITS) | (piece & ((1 << _LOW_BITS) - 1) != 0)
        codes[start : start + _PIECE] = _codes_by_high_bits(form).take(rows)
    return codes.reshape(x.shape)


@functools.cache
def _codes_by_high_bits(form: Format) -> np.ndarray:
    return _codes((np.arange(1 << (32 - _LOW_BITS), dtype=np.uint32) << _LOW_BITS).view(np.float32), form)


@functools.cache
def _numbers(form: Format) -> np.ndarray:
    """What each code stands for, the negative ones included."""
    positive = np.full(1 << (8 * np.dtype(form.carrier).itemsize - 1), np.nan, np.float32)
    positive[: form.largest + 1] = _magnitudes(form)[:-1]
    if form.infinity is not None:
        positive[form.infinity] = np.inf
    numbers = np.concatenate([positive, -positive])
    numbers[form.nan] = np.nan
    return numbers


@functools.cache
def _magnitudes(form: Format) -> np.ndarray:
    """What each code stands for, and what the code after the largest would."""
    exponent, mantissa = np.divmod(np.arange(form.largest + 2), 1 << form.mantissa_bits)
    return ((exponent > 0) + mantissa / (1 << form.mantissa_bits)) * 2.0 ** (np.maximum(exponent, 1) - form.bias)
