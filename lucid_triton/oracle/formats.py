"""Fill values as the bits of a dtype, including the floats that NumPy lacks."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np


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


def encode(value: Any, dtype: str) -> np.ndarray:
    """`value` rounded to `dtype`, as a 0-d array of that dtype or of the integers that carry it."""
    if isinstance(value, complex) and not dtype.startswith("complex") and not value.imag:
        value = value.real
    if isinstance(value, int) and dtype in ("bfloat16", "float32", "complex64"):
        value = _rounded_to_odd(value)
    if dtype not in FORMATS:
        return np.array(value, dtype)
    form, value = FORMATS[dtype], float(value)
    if math.isnan(value):
        return np.array(form.nan, form.carrier)
    code = form.infinity if math.isinf(value) else _nearest(abs(value), form)
    if code is None:
        raise ValueError(f"{dtype} cannot hold {value}")
    sign = 1 << (8 * np.dtype(form.carrier).itemsize - 1)
    if math.copysign(1, value) < 0 and code | sign != form.nan:  # some formats spend the negative zero on NaN
        code |= sign
    return np.array(code, form.carrier)


def _rounded_to_odd(value: int) -> float:
    """A double whose last bit says if any were lost, so that rounding it to a narrower float is like rounding once."""
    unit = 1 << max(0, value.bit_length() - 53)
    kept, lost = divmod(abs(value), unit)
    return math.copysign((kept | bool(lost)) * unit, value)


def _nearest(magnitude: float, form: Format) -> int | None:
    """The code closest to `magnitude`, the even one in a tie; None on overflow."""
    magnitudes = _magnitudes(form)
    distances = np.abs(magnitudes - min(magnitude, magnitudes[-1]))
    code = min(np.flatnonzero(distances == distances.min()).tolist(), key=lambda code: code % 2)
    return code if code <= form.largest else None


@functools.cache
def _magnitudes(form: Format) -> np.ndarray:
    """What each code stands for, and what the code after the largest would."""
    exponent, mantissa = np.divmod(np.arange(form.largest + 2), 1 << form.mantissa_bits)
    return ((exponent > 0) + mantissa / (1 << form.mantissa_bits)) * 2.0 ** (np.maximum(exponent, 1) - form.bias)
