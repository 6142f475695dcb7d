"""Fill values as the bits of a dtype."""

import math
import re
from fractions import Fraction

import torch

Number = bool | int | float | complex


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def fill_bits(value: Number, dtype: torch.dtype) -> int:
    """`value` in `dtype`, as an unsigned little-endian integer. Integers are exact and floats round to nearest."""
    if repr(value) in ("0", "0.0", "False"):
        return 0
    if dtype.is_complex:
        part = dtype.to_real()
        return fill_bits(value.real, part) | fill_bits(value.imag, part) << 8 * part.itemsize
    if isinstance(value, complex):
        if value.imag:
            raise ValueError(f"the fill value {value!r} is complex, and {name_of(dtype)} is not")
        value = value.real
    return _float_bits(value, dtype) if dtype.is_floating_point else _integer_bits(value, dtype)


def _integer_bits(value: int | float, dtype: torch.dtype) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"the fill value {value!r} is not a whole number, as {name_of(dtype)} needs")
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not low <= value <= high:
        raise ValueError(f"the fill value {value!r} overflows {name_of(dtype)}, which holds {low} to {high}")
    return int(value) % (1 << 8 * dtype.itemsize)


def _float_bits(value: int | float, dtype: torch.dtype) -> int:
    largest, digits = torch.finfo(dtype).max, _mantissa_digits(dtype)
    if isinstance(value, int) or math.isfinite(value):
        nearest = _round(value, digits, torch.finfo(dtype).smallest_normal)
        if abs(nearest) > largest:
            raise ValueError(f"the fill value {value!r} overflows {name_of(dtype)}, whose largest is {largest}")
        value = math.copysign(nearest, value)
    stored = torch.tensor([value], dtype=torch.float64, device="cpu").to(dtype)
    if math.isinf(value) and stored.double().item() != value:
        raise ValueError(f"the fill value {value!r} overflows {name_of(dtype)}, which has no infinity")
    return int.from_bytes(bytes(stored.view(torch.uint8).tolist()), "little")


def _round(value: int | float, digits: int, smallest_normal: float) -> Fraction:
    """Rounds once, ties to even. torch goes through float32, and so can round twice."""
    exponent = value.bit_length() if isinstance(value, int) else math.frexp(value)[1]
    spacing = Fraction(2) ** (max(exponent, math.frexp(smallest_normal)[1]) - 1 - digits)
    return round(Fraction(value) / spacing) * spacing


def _mantissa_digits(dtype: torch.dtype) -> int:
    named = re.search(r"_e\dm(\d)", str(dtype))  # `finfo` has the wrong `eps` for some float8 types
    return int(named[1]) if named else -round(math.log2(torch.finfo(dtype).eps))
