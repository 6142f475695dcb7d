"""The names of dtypes, and fill values as their bits."""

import functools
import math
import re
import struct
from typing import Any, NamedTuple

import numpy as np
import torch

Number = bool | int | float | complex


class _Float(NamedTuple):
    """A binary format, whose codes count up with the magnitude. `torch.finfo` is wrong or silent for the small ones."""

    mantissa_bits: int
    least_exponent: int  # of a normal number
    largest: int  # this and the rest are codes
    sign: int  # 0 where there are no negative numbers
    nan: int | None = None
    infinity: int | None = None
    has_zero: bool = True  # and subnormal numbers
    copies: int = 1  # a 1 at the place of each number that one element packs


_FLOATS = {
    "float64": _Float(52, -1022, (0x7FF << 52) - 1, 1 << 63, nan=0xFFF << 51, infinity=0x7FF << 52),
    "float32": _Float(23, -126, 0x7F7FFFFF, 1 << 31, nan=0x7FC00000, infinity=0x7F800000),
    "float16": _Float(10, -14, 0x7BFF, 0x8000, nan=0x7E00, infinity=0x7C00),
    "bfloat16": _Float(7, -126, 0x7F7F, 0x8000, nan=0x7FC0, infinity=0x7F80),
    "float8_e5m2": _Float(2, -14, 0x7B, 0x80, nan=0x7F, infinity=0x7C),
    "float8_e4m3fn": _Float(3, -6, 0x7E, 0x80, nan=0x7F),
    "float8_e5m2fnuz": _Float(2, -15, 0x7F, 0x80, nan=0x80),
    "float8_e4m3fnuz": _Float(3, -7, 0x7F, 0x80, nan=0x80),
    "float8_e8m0fnu": _Float(0, -127, 0xFE, 0, nan=0xFF, has_zero=False),
    "float4_e2m1fn_x2": _Float(1, 0, 0x7, 0x8, copies=0x11),
}
_PYTHON_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float32, complex: torch.complex64}
_PAYLOADS = {"float64": "<d", "float32": "<f"}  # formats in which a NaN keeps its payload


def to_dtype(dtype: Any) -> torch.dtype:
    """From a torch dtype, its name, a NumPy dtype, or bool, int, float or complex."""
    if isinstance(dtype, type) and dtype in _PYTHON_DTYPES:
        return _PYTHON_DTYPES[dtype]
    is_numpy = isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic))
    name = np.dtype(dtype).name if is_numpy else dtype
    found = getattr(torch, name, None) if isinstance(name, str) else name
    if not isinstance(found, torch.dtype):
        raise TypeError(f"dtype must be a torch or NumPy dtype, or the name of one, not {dtype!r}")
    return found


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def fill_bits(value: Number, dtype: torch.dtype) -> int:
    """`value` in `dtype`, as an unsigned little-endian integer. Integers are exact, and floats round once, to nearest.

    Raises `ValueError` if the dtype cannot hold it. Zero is all zero bits in every dtype, as in `torch.zeros`.
    """
    if isinstance(value, int) and not value:
        return 0
    if dtype.is_complex:
        part = dtype.to_real()
        return fill_bits(value.real, part) | fill_bits(value.imag, part) << 8 * part.itemsize
    name = name_of(dtype)
    if isinstance(value, complex):
        if value.imag:
            raise _refusal(value, f"is complex, and {name} is not")
        value = value.real
    if name in _FLOATS:
        return _float_bits(value, name) * _FLOATS[name].copies
    if isinstance(value, float) and not value.is_integer():
        raise _refusal(value, f"is not a whole number, as {name} needs")
    low, high = _integer_range(name)
    if not low <= value <= high:
        raise _refusal(value, f"overflows {name}, which holds {low} to {high}")
    return int(value) % (1 << 8 * dtype.itemsize)


@functools.cache
def _integer_range(name: str) -> tuple[int, int]:
    """A dtype whose bits torch gives no meaning, such as `bits8`, takes only zero."""
    if named := re.fullmatch(r"(u?)int(\d+)", name):
        count = 1 << int(named[2])
        return (0, count - 1) if named[1] else (-count // 2, count // 2 - 1)
    return 0, int(name == "bool")


def _float_bits(value: int | float, name: str) -> int:
    form = _FLOATS[name]
    negative = value < 0 if isinstance(value, int) else math.copysign(1, value) < 0
    sign = form.sign if negative else 0
    if value != value:
        if form.nan is None:
            raise _refusal(value, f"does not fit {name}, which has no NaN")
        return int.from_bytes(struct.pack(_PAYLOADS[name], value), "little") if name in _PAYLOADS else form.nan | sign
    if value < 0 and not form.sign:
        raise _refusal(value, f"does not fit {name}, which has no negative numbers")
    if abs(value) == math.inf:
        if form.infinity is None:
            raise _refusal(value, f"overflows {name}, which has no infinity")
        return form.infinity | sign
    code = _nearest_code(abs(value), form) if value else 0
    if code > form.largest:
        raise _refusal(value, f"overflows {name}, whose largest is {_largest(form)}")
    return code if code | sign == form.nan else code | sign  # some formats spend the negative zero on NaN


def _nearest_code(magnitude: int | float, form: _Float) -> int:
    """In integers, with ties to even. Some versions of torch go through float32, and so can round twice."""
    numerator, denominator = magnitude.as_integer_ratio()
    exponent = max(numerator.bit_length() - denominator.bit_length(), form.least_exponent)
    shift = exponent - form.mantissa_bits
    numerator, denominator = numerator << max(-shift, 0), denominator << max(shift, 0)
    significand, rest = divmod(numerator, denominator)
    significand += 2 * rest + significand % 2 > denominator
    code = ((exponent - form.least_exponent) << form.mantissa_bits) + significand
    return code if form.has_zero else max(code - 1, 0)


def _largest(form: _Float) -> float:
    exponent, mantissa = divmod(form.largest, 1 << form.mantissa_bits)
    return math.ldexp(1 + mantissa / (1 << form.mantissa_bits), exponent + form.least_exponent - form.has_zero)


def _refusal(value: Number, why: str) -> ValueError:
    huge = isinstance(value, int) and value.bit_length() > 256  # Python refuses to print the very largest
    return ValueError(f"the fill value {'of over 256 bits' if huge else repr(value)} {why}")
