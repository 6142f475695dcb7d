"""PTX's types. A register holds raw bits, one entry per thread or one for all; these give them meaning."""

import functools
import re

import numpy as np

TYPE = re.compile(r"pred|((b?f|[usb])\d+|e4m3|e5m2)(x2)?")
_FLOAT8 = {"e4m3": (3, 7, 0x7E), "e5m2": (2, 15, 0x7B)}  # mantissa bits, bias, the largest finite code


@functools.cache
def bits(kind: str) -> int:
    if kind.endswith("x2"):
        return 2 * bits(kind[:-2])
    return 1 if kind == "pred" else 8 if kind in _FLOAT8 else int(kind.lstrip("bfus"))


@functools.cache
def unsigned(width: int) -> np.dtype:
    """The dtype of a register of `width` bits."""
    if width > 64:
        raise NotImplementedError
    return np.dtype(bool if width == 1 else f"u{width // 8}")


@functools.cache
def native(kind: str) -> np.dtype:
    """NumPy's dtype for an integer type, f16, f32 or f64."""
    letter = {"s": "i", "f": "f"}.get(kind[0])
    return np.dtype(f"{letter}{bits(kind) // 8}") if letter else unsigned(bits(kind))


def is_float(kind: str) -> bool:
    return "f" in kind or kind[0] == "e"


def decode(raw: np.ndarray, kind: str) -> np.ndarray:
    """Raw bits to the numbers they stand for."""
    if kind == "bf16":
        return (raw.astype(np.uint32) << 16).view(np.float32)
    if kind in _FLOAT8:
        return _float8_values(kind)[raw]
    return raw.view(native(kind))


def encode(x: np.ndarray, kind: str) -> np.ndarray:
    """Numbers to raw bits. Floats round to nearest even, and float8 saturates at its largest finite value."""
    if kind == "bf16":
        raw = x.astype(np.float32, copy=False).view(np.uint32)
        return np.where(np.isnan(x), 0x7FFF, (raw + 0x7FFF + (raw >> 16 & 1)) >> 16).astype(np.uint16)
    if kind in _FLOAT8:
        finite = _float8_values(kind)[: _FLOAT8[kind][2] + 1]
        halfway = (finite[:-1] + finite[1:]) / 2
        below, above = np.searchsorted(halfway, np.abs(x), "left"), np.searchsorted(halfway, np.abs(x), "right")
        code = np.where(below & 1, above, below) + 0x80 * np.signbit(x)  # the two differ only on a tie
        return np.where(np.isnan(x), 0x7F, code).astype(np.uint8)
    return x.astype(native(kind), copy=False).view(unsigned(bits(kind)))


def split(raw: np.ndarray, parts: int) -> list[np.ndarray]:
    """A register's equal parts, lowest first."""
    width = raw.itemsize * 8 // parts
    return [(raw >> i * width if i else raw).astype(unsigned(width)) for i in range(parts)]


def join(*parts: np.ndarray) -> np.ndarray:
    """The inverse of `split`."""
    width = parts[0].itemsize * 8
    whole = parts[0].astype(unsigned(width * len(parts)))
    for i in range(1, len(parts)):
        whole = whole | parts[i].astype(whole.dtype) << i * width
    return whole


def same_values(a: np.ndarray, b: np.ndarray) -> bool:
    """In bits, or as floats: adding the same numbers in another order may give another NaN."""
    kinds = (kind for kind in ("f32", "f64", "f16", "bf16") if bits(kind) <= 8 * a.itemsize)
    floats = ([decode(x.ravel().view(unsigned(bits(kind))), kind) for x in (a, b)] for kind in kinds)
    return a.tobytes() == b.tobytes() or any(np.array_equal(x, y, equal_nan=True) for x, y in floats)


@functools.cache
def _float8_values(kind: str) -> np.ndarray:
    mantissa, bias, largest = _FLOAT8[kind]
    exponent, fraction = np.divmod(np.arange(128), 1 << mantissa)
    values = np.ldexp(fraction + (exponent > 0) * (1 << mantissa), np.maximum(exponent, 1) - bias - mantissa)
    values[largest + 1 :] = np.nan
    if kind == "e5m2":
        values[largest + 1] = np.inf
    return np.concatenate([values, -values]).astype(np.float32)
